package storage

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"
	"syscall"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/larder/larder/registry/oci"
)

// The buckets of records.db. Values are JSON.
const (
	blobsBucket = "blobs" // digest: blobRecord
	tagsBucket  = "tags"  // "HOST REPO TAG[ private]": digest
	pinsBucket  = "pins"  // name: Pin
)

// growthStep keeps the file's growth within the allowance for it.
const growthStep = 32 << 10

type blobRecord struct {
	Size     int64    `json:"size"`
	LastUse  int64    `json:"lastUse"` // Unix milliseconds
	Holdings holdings `json:"holdings"`
}

// recordSizes holds the sizes of the files that count as records, besides records.db and its journal.
type recordSizes struct {
	backups  int64
	setAside int64
}

// countRecords brings Usage.Records up to date. The caller holds s.saving.
func (s *Store) countRecords() {
	total := sizeOf(s.folder.records()) + s.journal.size + s.recordSizes.backups + s.recordSizes.setAside

	s.mu.Lock()
	defer s.mu.Unlock()
	s.usage.Records = total
}

// update runs a transaction that may need about n bytes. The caller holds s.saving.
func (s *Store) update(n int64, write func(*bolt.Tx) error) error {
	if err := s.syncRename(); err != nil {
		return err
	}
	return s.retryWithRoom(n, func() error { return s.disk.Update(s.db, write) })
}

const privateSuffix = " private"

func (n TagName) key() string {
	key := n.Repo.Host + " " + n.Repo.Name + " " + n.Tag
	if n.Private {
		key += privateSuffix
	}
	return key
}

func tagNameOf(key string) TagName {
	host, rest, _ := strings.Cut(key, " ")
	name, rest, _ := strings.Cut(rest, " ")
	tag, private := strings.CutSuffix(rest, privateSuffix)
	return TagName{Repo: oci.Repo{Host: host, Name: name}, Tag: tag, Private: private}
}

// record is an entry of a bucket of records.db.
type record struct {
	bucket, key string
	value       []byte // nil for a deletion
}

// recordSet holds decoded records, by their keys in records.db.
type recordSet struct {
	blobs map[string]*blobRecord
	tags  map[string]*oci.Digest
	pins  map[string]*Pin
}

func newRecordSet() recordSet {
	return recordSet{blobs: map[string]*blobRecord{}, tags: map[string]*oci.Digest{}, pins: map[string]*Pin{}}
}

// apply adds, replaces or deletes a record.
func (set recordSet) apply(r record) error {
	switch r.bucket {
	case blobsBucket:
		return decodeInto(set.blobs, r)
	case tagsBucket:
		return decodeInto(set.tags, r)
	case pinsBucket:
		return decodeInto(set.pins, r)
	}
	return nil
}

func decodeInto[T any](decoded map[string]*T, r record) error {
	if r.value == nil {
		delete(decoded, r.key)
		return nil
	}
	value := new(T)
	if err := json.Unmarshal(r.value, value); err != nil {
		return fmt.Errorf("record %q of %s: %w", r.key, r.bucket, err)
	}
	decoded[r.key] = value
	return nil
}

// readRecords opens records.db and reads all of it, so that damage anywhere shows at the start.
// If there is no file, the error is [fs.ErrNotExist].
func (s *Store) readRecords() (recordSet, error) {
	path := s.folder.records()
	info, err := os.Stat(path)
	if err != nil {
		return recordSet{}, err
	}
	if info.Size() == 0 {
		return recordSet{}, &damageError{path: path, cause: errors.New("it is empty")}
	}
	db, err := openRecords(path, s.openedReadOnly)
	if err != nil {
		return recordSet{}, err
	}

	set := newRecordSet()
	read := func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error { return s.readBucket(string(name), bucket, set) })
	}
	err = guardRecords(path, func() error {
		if err := db.View(read); err != nil {
			return &damageError{path: path, cause: err}
		}
		return nil
	})
	if err != nil {
		return recordSet{}, errors.Join(err, db.Close())
	}
	s.db = db
	return set, nil
}

func (s *Store) readBucket(name string, bucket *bolt.Bucket, into recordSet) error {
	kind, isDocuments := strings.CutPrefix(name, documentsPrefix)
	return bucket.ForEach(func(key, value []byte) error {
		if isDocuments {
			// Cloning reads every page of the value.
			return s.checkDocument(document{kind: kind, key: string(key), content: bytes.Clone(value)})
		}
		return into.apply(record{bucket: name, key: string(key), value: value})
	})
}

func (s *Store) checkDocument(d document) error {
	if s.options.CheckDocument == nil {
		return nil
	}
	if err := s.options.CheckDocument(d.kind, d.content); err != nil {
		return fmt.Errorf("document %q of %s: %w", d.key, d.kind, err)
	}
	return nil
}

// openRecords opens or creates a bbolt file.
func openRecords(path string, readOnly bool) (db *bolt.DB, err error) {
	var file *os.File
	options := &bolt.Options{
		FreelistType: bolt.FreelistMapType,
		ReadOnly:     readOnly,
		OpenFile: func(name string, flag int, mode fs.FileMode) (opened *os.File, err error) {
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		},
	}
	var returned bool
	err = guardRecords(path, func() (err error) {
		db, err = bolt.Open(path, 0o600, options)
		returned = true
		return err
	})

	_, fromSystem := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		db.AllocSize = growthStep
		return db, nil
	case !returned:
		// After a panic bbolt leaves the file mapped and locked, and a second attempt would wait for ever.
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
		_ = file.Close()
		return nil, err
	case fromSystem: // Such as a lack of permission or memory, which says nothing of the file's content.
		return nil, err
	default:
		return nil, &damageError{path: path, cause: err}
	}
}

// guardRecords runs a read that may meet damage. bbolt trusts its memory map:
// a damaged page is a panic, and a truncated file a fault.
func guardRecords(path string, read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = &damageError{path: path, cause: fmt.Errorf("%v", cause)}
		}
	}()
	return read()
}

// damageError says that the content of a records file cannot be used.
type damageError struct {
	path  string
	cause error
}

func (e *damageError) Error() string { return fmt.Sprintf("%s is damaged (%v)", e.path, e.cause) }

func (e *damageError) Unwrap() error { return e.cause }
