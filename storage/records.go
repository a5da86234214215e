package storage

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/larder/larder/registry/oci"
)

// The buckets of the records file. Values are JSON.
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

// recordSizes holds the sizes of what counts as records besides records.db.
type recordSizes struct {
	copies int64
}

// countRecords brings Usage.Records up to date. The caller holds s.saving.
func (s *Store) countRecords() {
	total := sizeOf(s.folder.records()) + s.recordSizes.copies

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

// loadRecords opens the records file, fills in tags and pins, and returns the blob records.
func (s *Store) loadRecords() (blobs map[oci.Digest]blobRecord, err error) {
	path := s.folder.records()
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) && s.openedReadOnly {
		return nil, nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = s.createRecords()
	} else if err == nil && info.Size() == 0 {
		err = damaged(path, errors.New("it is empty"))
	}
	if err != nil {
		return nil, err
	}

	blobs = map[oci.Digest]blobRecord{}
	return blobs, guardRecords(path, func() error { return s.readRecords(path, blobs) })
}

// guardRecords runs a first reading of the file. bbolt trusts its memory map:
// a damaged page is a panic, and a truncated file a fault.
func guardRecords(path string, read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(path, fmt.Errorf("%v", cause))
		}
	}()
	return read()
}

func (s *Store) readRecords(path string, blobs map[oci.Digest]blobRecord) (err error) {
	if s.db, err = openRecords(path, s.openedReadOnly); err != nil {
		if _, cannotOpen := errors.AsType[*fs.PathError](err); cannotOpen {
			return err
		}
		return damaged(path, err)
	}
	err = s.db.View(func(tx *bolt.Tx) error {
		return errors.Join(
			eachRecord(tx, blobsBucket, func(key string, r blobRecord) { blobs[oci.Digest(key)] = r }),
			eachRecord(tx, tagsBucket, func(key string, d oci.Digest) { s.tags[tagNameOf(key)] = d }),
			eachRecord(tx, pinsBucket, s.addPin),
		)
	})
	if err != nil {
		return damaged(path, err)
	}
	return nil
}

func openRecords(path string, readOnly bool) (*bolt.DB, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{FreelistType: bolt.FreelistMapType, ReadOnly: readOnly})
	if err != nil {
		return nil, err
	}
	db.AllocSize = growthStep
	return db, nil
}

func damaged(path string, cause error) error {
	return fmt.Errorf("%s is damaged (%w); nothing was changed. Restore it, or move it away to start with no records", path, cause)
}

// createRecords makes the file aside, so that a crash cannot leave half of one.
func (s *Store) createRecords() error {
	draft := s.folder.path("partial", "records.db")
	db, err := bolt.Open(draft, 0o600, nil)
	if err != nil {
		return err
	}
	if err := db.Close(); err != nil {
		return err
	}
	return publish(s.disk, draft, s.folder.records())
}

func eachRecord[T any](tx *bolt.Tx, bucket string, use func(key string, record T)) error {
	b := tx.Bucket([]byte(bucket))
	if b == nil {
		return nil
	}
	return b.ForEach(func(key, value []byte) error {
		var record T
		if err := json.Unmarshal(value, &record); err != nil {
			return fmt.Errorf("record %q of %s: %w", key, bucket, err)
		}
		use(string(key), record)
		return nil
	})
}
