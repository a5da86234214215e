// Package storage keeps verified content on local disk within a hard size
// limit, with the records that say which repository and tag each piece serves.
package storage

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gofrs/flock"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/time/rate"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/wake"
	"github.com/larder/larder/registry/oci"
)

const minSize = 1 << 20

// Store is a data folder in use. Its methods are safe for concurrent use.
type Store struct {
	folder         folder
	disk           disk
	maxSize        int64
	options        Options
	log            *slog.Logger
	faultLog       rate.Sometimes
	lock           *flock.Flock
	openedReadOnly bool

	// layout is held while space is claimed and while files enter or leave
	// blobs/, so a late delete cannot hit a fresh copy. Hits never take it.
	// Lock order: saving, layout, Fill.mu, mu.
	layout sync.Mutex

	// saving is held for every use of the records on disk, and guards the fields below it.
	saving           sync.Mutex
	db               *bolt.DB
	journal          journal
	backedUpKinds    []string
	backupsBehind    bool // some backup may differ from its document
	recordSizes      recordSizes
	renameUnsynced   bool // see syncRename
	nextCompaction   time.Time
	compactionFailed bool
	lastGoodSave     int64

	// savesBegun numbers the saves.
	savesBegun atomic.Int64

	// arrived is the part of usage.Reserved that fills have written, and that the volume no longer reports as free.
	arrived atomic.Int64
	// following counts the followers of the fills that are under way.
	following atomic.Int64

	// mu is the one lock that hits take, so scans and evictions let go of it between batches.
	mu              sync.Mutex
	entries         map[oci.Digest]*entry
	unpinned        list.List // of *entry, most recently used first
	fills           map[oci.Digest]*Fill
	tags            map[TagName]oci.Digest
	pins            pinTable
	usage           Usage
	unsaved         changes
	lastUsesDue     bool // the next save includes unsaved.used
	objectStoreDown bool

	saveDue wake.Signal
	closing chan struct{}
	saver   background.Group
}

// Options are the settings of a Store that most callers leave out.
type Options struct {
	// ReadOnly opens the folder without writing to it, as is done by itself on a read-only volume.
	ReadOnly bool
	// RecoverRecords lets the store open although records.db is damaged. The file is renamed to [SetAsideName].
	// Holdings, tags and pins come back from their journal, and documents from their backups; see [Store.KeepBackups].
	RecoverRecords bool
	// CheckDocument, if set, is given each document at the start. An error counts as damage to records.db.
	CheckDocument func(kind string, content []byte) error
}

// Open locks dir, creating it if need be, and reads what it holds.
func Open(dir string, maxSize int64, log *slog.Logger) (*Store, error) {
	return OpenWith(dir, maxSize, log, Options{})
}

// OpenWith is Open with options.
func OpenWith(dir string, maxSize int64, log *slog.Logger, options Options) (*Store, error) {
	return open(dir, maxSize, log, options, osDisk{})
}

func open(dir string, maxSize int64, log *slog.Logger, options Options, d disk) (*Store, error) {
	if maxSize < minSize {
		return nil, fmt.Errorf("a size limit of %d bytes is too small: the least is %s", maxSize, humanize.IBytes(minSize))
	}
	s := &Store{
		folder:   folder{dir: dir, disk: d},
		disk:     d,
		maxSize:  maxSize,
		options:  options,
		log:      log,
		faultLog: rate.Sometimes{First: 10, Interval: time.Minute},
		entries:  map[oci.Digest]*entry{},
		fills:    map[oci.Digest]*Fill{},
		tags:     map[TagName]oci.Digest{},
		pins:     newPinTable(),
		unsaved:  newChanges(),
		saveDue:  wake.New(),
		closing:  make(chan struct{}),
	}
	var err error
	s.lock, s.openedReadOnly, err = s.folder.claim(options.ReadOnly)
	if err != nil {
		return nil, fmt.Errorf("data folder %s: %w", dir, err)
	}
	s.setReadOnly(s.openedReadOnly)
	if err := s.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("data folder %s: %w", dir, err), s.release())
	}
	s.enforceLimit()
	if s.Usage().overLimit() > 0 && !s.openedReadOnly {
		log.Warn("the data folder is over its size limit, because what is left is pinned",
			"pinned", s.Usage().Pinned, "limit", maxSize)
	}
	s.saveSoon() // The journal may be behind, as after a crash or an older Larder.
	s.saver.GoRestarting(context.Background(), s.keepSaving)
	return s, nil
}

// load joins the records to the files, which are the truth about bytes.
func (s *Store) load() error {
	var (
		sizes    map[oci.Digest]int64
		sizesErr error
		scan     background.Group
	)
	scan.Go(func() {
		sizesErr = background.Catch(func() (err error) {
			sizes, err = s.folder.blobSizes()
			return err
		})
	})
	records, err := s.loadRecords()
	scan.Wait()
	if err := errors.Join(err, sizesErr); err != nil {
		return err
	}
	s.index(records, sizes)
	s.tidy(time.Now())

	s.journal.size = sizeOf(s.folder.journal())
	s.recordSizes.backups, err = s.folder.backupsFootprint()
	if err != nil {
		return err
	}
	s.checkSetAside()
	s.refreshVolume()
	if s.db != nil || s.openedReadOnly {
		return nil
	}

	if err := s.createRecords(); err != nil {
		return err
	}
	s.checkSetAside()
	s.refreshVolume()
	return nil
}

// index fills the store's tables from the records and the sizes of the files.
func (s *Store) index(records recordSet, sizes map[oci.Digest]int64) {
	for key, d := range records.tags {
		s.tags[tagNameOf(key)] = *d
	}
	// In this order each pin that expires is added at the end of its list.
	byExpiry := func(a, b string) int {
		return expiryOf(a, *records.pins[a]).compare(expiryOf(b, *records.pins[b]))
	}
	for _, name := range slices.SortedFunc(maps.Keys(records.pins), byExpiry) {
		s.addPin(name, *records.pins[name])
	}

	found := make([]*entry, 0, len(sizes))
	for d, size := range sizes {
		// A file with no matching record serves nobody, and is the first to be evicted.
		e := &entry{digest: d, blobRecord: blobRecord{Size: size}}
		saved := records.blobs[string(d)]
		if saved != nil && saved.Size == size {
			e.blobRecord = *saved
			delete(records.blobs, string(d))
		}
		found = append(found, e)
	}
	for key := range records.blobs {
		s.unsaved.blobs[oci.Digest(key)] = true
	}
	slices.SortFunc(found, byLastUse)
	for _, e := range found {
		s.insert(e)
	}
}

// Close saves the records and unlocks the folder. Every Fill must have ended.
func (s *Store) Close() error {
	close(s.closing)
	s.saver.Wait()
	s.tidy(time.Now())
	s.saving.Lock()
	s.journal.retryAt = time.Time{} // This is its last chance to catch up.
	s.saving.Unlock()

	err := s.Sync()
	if errors.Is(err, ErrReadOnly) {
		err = nil // That has been logged, and is no failure of the shutdown.
	}
	return errors.Join(err, s.release())
}

func (s *Store) release() error {
	var err error
	if s.db != nil {
		err = s.db.Close()
	}
	return errors.Join(err, s.lock.Unlock())
}
