package storage

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/larder/larder/registry/oci"
)

const (
	saveDelay      = 50 * time.Millisecond // gathers a burst of changes into one write
	saveRetryDelay = time.Second
	tidyInterval   = 30 * time.Second
	upkeepInterval = 10 * time.Second // how soon the doings of other programs on the volume are noticed
)

// changes names the records that differ between memory and disk.
type changes struct {
	blobs map[oci.Digest]bool
	used  map[oci.Digest]bool // only the last use changed, which can wait
	tags  map[TagName]bool
	pins  map[string]bool
}

func newChanges() changes {
	return changes{blobs: map[oci.Digest]bool{}, used: map[oci.Digest]bool{}, tags: map[TagName]bool{}, pins: map[string]bool{}}
}

func (s *Store) saveSoon() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *Store) keepSaving() {
	tick := time.NewTicker(tidyInterval)
	defer tick.Stop()
	upkeep := time.NewTicker(upkeepInterval)
	defer upkeep.Stop()

	for delay := saveDelay; ; {
		select {
		case <-s.closing:
			return
		case <-s.wake:
			time.Sleep(delay)
		case <-upkeep.C:
			s.checkWritableAgain()
			s.refreshVolume()
		case now := <-tick.C:
			s.mu.Lock()
			s.tidy(now)
			s.mu.Unlock()
		}
		delay = saveDelay
		if err := s.Sync(); err != nil {
			delay = saveRetryDelay
		}
		s.compactIfSparse()
	}
}

// tidy does the bookkeeping that is kept off the path of a hit.
func (s *Store) tidy(now time.Time) {
	s.dropLapsedPins(now)
	s.dropDanglingTags()
	maps.Copy(s.unsaved.blobs, s.unsaved.used)
	clear(s.unsaved.used)
}

// Sync makes every change to holdings, tags and pins durable now. Without it
// they are saved within a moment.
func (s *Store) Sync() error {
	s.saving.Lock()
	defer s.saving.Unlock()

	s.mu.Lock()
	if s.usage.ReadOnly {
		defer s.mu.Unlock()
		return s.refuseChanges()
	}
	taken := s.unsaved
	s.unsaved = newChanges()
	s.unsaved.used = taken.used
	b := s.snapshot(taken)
	s.mu.Unlock()
	if len(b.blobs)+len(b.tags)+len(b.pins) == 0 {
		return nil
	}

	err := s.update(allowance, b.write)
	s.countRecords()

	s.mu.Lock()
	if err != nil {
		maps.Copy(s.unsaved.blobs, taken.blobs)
		maps.Copy(s.unsaved.tags, taken.tags)
		maps.Copy(s.unsaved.pins, taken.pins)
		s.saveSoon()
	}
	s.mu.Unlock()
	s.enforceLimit()
	if err != nil {
		return s.diskFault(err)
	}
	return nil
}

// refuseChanges is Sync on a read-only volume. The caller holds s.mu.
func (s *Store) refuseChanges() error {
	if s.openedReadOnly {
		s.unsaved = newChanges() // They could never be saved, and must not pile up.
		return errReadOnly()
	}
	if len(s.unsaved.blobs)+len(s.unsaved.tags)+len(s.unsaved.pins) > 0 {
		return errReadOnly()
	}
	return nil
}

// batch holds copies of changed records. A nil record is a deletion.
type batch struct {
	blobs map[string]*blobRecord
	tags  map[string]*oci.Digest
	pins  map[string]*Pin
}

func (s *Store) snapshot(c changes) batch {
	b := batch{blobs: map[string]*blobRecord{}, tags: map[string]*oci.Digest{}, pins: map[string]*Pin{}}
	for d := range c.blobs {
		b.blobs[string(d)] = nil
		if e := s.entries[d]; e != nil {
			b.blobs[string(d)] = &blobRecord{Size: e.Size, LastUse: e.LastUse, Holdings: slices.Clone(e.Holdings)}
		}
	}
	for name := range c.tags {
		b.tags[name.key()] = lookUp(s.tags, name)
	}
	for name := range c.pins {
		b.pins[name] = lookUp(s.pins.byName, name)
	}
	return b
}

func lookUp[K comparable, V any](m map[K]V, key K) *V {
	if v, ok := m[key]; ok {
		return &v
	}
	return nil
}

func (b batch) write(tx *bolt.Tx) error {
	if err := writeRecords(tx, blobsBucket, b.blobs); err != nil {
		return err
	}
	if err := writeRecords(tx, tagsBucket, b.tags); err != nil {
		return err
	}
	return writeRecords(tx, pinsBucket, b.pins)
}

func writeRecords[T any](tx *bolt.Tx, name string, records map[string]*T) error {
	bucket, err := tx.CreateBucketIfNotExists([]byte(name))
	if err != nil {
		return err
	}
	// bbolt splits pages only at commit, so a large batch out of order costs quadratic time.
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if err := writeRecord(bucket, key, records[key]); err != nil {
			return err
		}
	}
	return nil
}

func writeRecord[T any](bucket *bolt.Bucket, key string, record *T) error {
	if record == nil {
		return bucket.Delete([]byte(key))
	}
	value, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return bucket.Put([]byte(key), value)
}
