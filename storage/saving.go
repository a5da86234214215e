package storage

import (
	"encoding/json"
	"errors"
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
	upkeepInterval = 10 * time.Second // how soon changes to the volume by other programs are noticed
)

// changes names the records that differ between memory and disk.
type changes struct {
	blobs map[oci.Digest]bool
	used  map[oci.Digest]bool // only the last use changed, which can wait
	tags  map[TagName]bool
	pins  map[string]bool
}

func newChanges() changes {
	return changes{
		blobs: map[oci.Digest]bool{},
		used:  map[oci.Digest]bool{},
		tags:  map[TagName]bool{},
		pins:  map[string]bool{},
	}
}

func (s *Store) saveSoon() { s.saveDue.Send() }

// keepSaving saves changes and looks after the folder, until the store closes.
func (s *Store) keepSaving() {
	tick := time.NewTicker(tidyInterval)
	defer tick.Stop()
	upkeep := time.NewTicker(upkeepInterval)
	defer upkeep.Stop()

	delay := saveDelay
	for {
		select {
		case <-s.closing:
			return
		case <-s.saveDue:
			time.Sleep(delay)
		case <-upkeep.C:
			s.checkWritableAgain()
			s.checkSetAside()
			s.refreshVolume()
		case now := <-tick.C:
			s.tidy(now)
			s.catchUpBackups()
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
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropExpiredPins(now)
	s.dropDanglingTags()
	s.lastUsesDue = true
}

// Sync makes every change to holdings, tags and pins durable now. Without it
// they are saved within a moment.
func (s *Store) Sync() error { return s.saveAfter(s.savesBegun.Load()) }

// saveAfter returns once a save with a higher number has succeeded. So callers that wait together share one write.
func (s *Store) saveAfter(begun int64) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	if s.lastGoodSave > begun {
		return nil
	}
	number := s.savesBegun.Add(1)
	err := s.save()
	if err == nil {
		s.lastGoodSave = number
	}
	return err
}

// save writes the unsaved changes. The caller holds s.saving.
func (s *Store) save() error {
	s.mu.Lock()
	if s.usage.ReadOnly {
		defer s.mu.Unlock()
		return s.refuseChanges()
	}
	taken := s.unsaved
	s.unsaved = newChanges()
	if !s.lastUsesDue {
		s.unsaved.used, taken.used = taken.used, nil
	}
	s.lastUsesDue = false
	changed := s.snapshot(taken)
	s.mu.Unlock()

	records, err := changed.encode()
	if err == nil && len(records) > 0 {
		err = s.update(allowance, func(tx *bolt.Tx) error { return writeRecords(tx, records) })
		s.countRecords()
	}
	if err != nil {
		s.saveAgain(taken)
		return s.diskFault(err)
	}
	s.updateJournal(records)
	s.enforceLimit()
	return nil
}

// saveAgain puts back changes that could not be saved.
func (s *Store) saveAgain(c changes) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Insert(s.unsaved.blobs, scan(s, c.blobs))
	maps.Insert(s.unsaved.used, scan(s, c.used))
	maps.Copy(s.unsaved.tags, c.tags)
	maps.Copy(s.unsaved.pins, c.pins)
	s.saveSoon()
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

// snapshot copies the records that c names, with nil for one that is gone. The caller holds s.mu.
func (s *Store) snapshot(c changes) recordSet {
	set := newRecordSet()
	// These come first, so that no pin is saved ahead of the holdings that it relies on.
	for name := range c.tags {
		set.tags[name.key()] = lookUp(s.tags, name)
	}
	for name := range c.pins {
		set.pins[name] = lookUp(s.pins.byName, name)
	}

	for _, digests := range []map[oci.Digest]bool{c.blobs, c.used} {
		for d := range scan(s, digests) {
			set.blobs[string(d)] = nil
			if e := s.entries[d]; e != nil {
				set.blobs[string(d)] = e.cloneRecord()
			}
		}
	}
	return set
}

func (e *entry) cloneRecord() *blobRecord {
	return &blobRecord{Size: e.Size, LastUse: e.LastUse, Holdings: slices.Clone(e.Holdings)}
}

func lookUp[K comparable, V any](m map[K]V, key K) *V {
	if v, ok := m[key]; ok {
		return &v
	}
	return nil
}

// allRecords encodes every holding, tag and pin. One that changes meanwhile is also in the next save.
func (s *Store) allRecords() ([]record, error) {
	set := newRecordSet()
	s.mu.Lock()
	for d, e := range scan(s, s.entries) {
		if len(e.Holdings) > 0 {
			set.blobs[string(d)] = e.cloneRecord()
		}
	}
	for name, d := range scan(s, s.tags) {
		set.tags[name.key()] = &d
	}
	for name, pin := range scan(s, s.pins.byName) {
		set.pins[name] = &pin
	}
	s.mu.Unlock()
	return set.encode()
}

// encode lists the records in the order of their buckets and keys.
func (set recordSet) encode() ([]record, error) {
	blobs, blobsErr := encodeBucket(blobsBucket, set.blobs)
	tags, tagsErr := encodeBucket(tagsBucket, set.tags)
	pins, pinsErr := encodeBucket(pinsBucket, set.pins)
	return slices.Concat(blobs, tags, pins), errors.Join(blobsErr, tagsErr, pinsErr)
}

func encodeBucket[T any](bucket string, values map[string]*T) (records []record, err error) {
	// bbolt splits pages only at commit, so a large batch out of order costs quadratic time.
	for _, key := range slices.Sorted(maps.Keys(values)) {
		r := record{bucket: bucket, key: key}
		if values[key] != nil {
			r.value, err = json.Marshal(values[key])
		}
		if err != nil {
			return nil, err
		}
		records = append(records, r)
	}
	return records, nil
}

func writeRecords(tx *bolt.Tx, records []record) error {
	for _, r := range records {
		if err := r.write(tx); err != nil {
			return err
		}
	}
	return nil
}

func (r record) write(tx *bolt.Tx) error {
	bucket, err := tx.CreateBucketIfNotExists([]byte(r.bucket))
	if err != nil {
		return err
	}
	if r.value == nil {
		return bucket.Delete([]byte(r.key))
	}
	return bucket.Put([]byte(r.key), r.value)
}
