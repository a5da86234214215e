package lists

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/moby/locker"

	"github.com/larder/larder/storage"
)

// DocumentKind is what the store keeps lists under.
const DocumentKind = "warmlists"

// Store holds this replica's records, in memory and on disk. It makes no network call.
type Store struct {
	disk *storage.Store
	// locks has one lock for each list. It is held while a change is saved and announced.
	locks    *locker.Locker
	onChange func(Record)

	mu      sync.Mutex
	records map[Key]Record
	// reservations are the edits that have passed the limits and are not saved yet.
	reservations map[*reservation]bool
}

// Open reads the stored lists.
func Open(disk *storage.Store) (*Store, error) {
	documents, err := disk.Documents(DocumentKind)
	if err != nil {
		return nil, err
	}
	listings, err := disk.Documents(matchesKind)
	if err != nil {
		return nil, err
	}
	s := &Store{
		disk:         disk,
		locks:        locker.New(),
		onChange:     func(Record) {},
		records:      map[Key]Record{},
		reservations: map[*reservation]bool{},
	}
	for id, content := range documents {
		var record Record
		if err := json.Unmarshal(content, &record); err != nil {
			return nil, fmt.Errorf("the stored warm list %s in records.db is damaged: %w", id, err)
		}
		s.records[record.Key] = record.withMatchesOf(decodeMatches(listings[id]))
	}
	// A list from another source needs one too: its pins must stay while that source cannot be read.
	disk.KeepBackups(DocumentKind)
	disk.KeepBackups(matchesKind)
	return s, nil
}

// OnChange sets the function that gets each new record, tombstones included, in the order of a
// list's changes. It must make no network call. Call OnChange before the first change.
func (s *Store) OnChange(notify func(Record)) { s.onChange = notify }

// Get returns a list, its tombstone, or the zero Record.
func (s *Store) Get(key Key) Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records[key]
}

// Records returns the lists and the tombstones, in no order.
func (s *Store) Records() []Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.records))
}

// Lists returns the lists that exist, in no order.
func (s *Store) Lists() []Record {
	return slices.DeleteFunc(s.Records(), func(r Record) bool { return !r.Exists() })
}

// Replace saves next if the list is still at the version current, and reports whether it was.
func (s *Store) Replace(current, next Record) (replaced bool, err error) {
	unlock := s.lock(next.Key)
	defer unlock()
	if !s.Get(next.Key).SameVersion(current) {
		return false, nil
	}
	return true, s.save(next)
}

// Merge keeps the later of another replica's version of a list and this one's, and returns it.
// If the later edit does not have the higher revision it gets a new one, so that revisions
// only rise and each names one content. lastLoss is as in [Replicas].
func (s *Store) Merge(theirs Record, lastLoss time.Time) (Record, error) {
	unlock := s.lock(theirs.Key)
	defer unlock()
	own := s.Get(theirs.Key)
	if theirs.isFullerCopyOf(own) {
		return theirs, s.save(theirs)
	}
	winner, loser := own, theirs
	if theirs.supersedes(own, lastLoss) {
		winner, loser = theirs, own
	}
	if winner.Revision <= loser.Revision && !winner.SameVersion(loser) {
		winner.Revision = unusedRevision(loser.Revision)
	}
	if winner.SameVersion(own) {
		return own, nil
	}
	return winner, s.save(winner)
}

// SetSourceError shows on a list why its source cannot be used, and reports whether that is news.
func (s *Store) SetSourceError(key Key, text string) (changed bool) {
	unlock := s.lock(key)
	defer unlock()
	record := s.Get(key)
	if !record.Exists() {
		return text != ""
	}
	if record.SourceError == text {
		return false
	}
	record.SourceError = text
	s.remember(record)
	s.onChange(record)
	return true
}

// ExpireTombstones deletes those that are no longer needed.
func (s *Store) ExpireTombstones() error {
	var errs []error
	for _, record := range s.Records() {
		if record.Expired() {
			errs = append(errs, s.expire(record.Key))
		}
	}
	return errors.Join(errs...)
}

func (s *Store) expire(key Key) error {
	unlock := s.lock(key)
	defer unlock()
	if !s.Get(key).Expired() {
		return nil // The list has been made again.
	}
	return s.forget(key)
}

func (s *Store) lock(key Key) (unlock func()) {
	id := ID(key)
	s.locks.Lock(id)
	return func() {
		_ = s.locks.Unlock(id) // It fails only for a lock that is not held.
	}
}

// save makes a record durable, and announces it. The caller holds the list's lock.
func (s *Store) save(record Record) error {
	// Discovered lists come and go, and no client holds their revisions, so they leave no tombstone.
	if record.Discovered && !record.Exists() {
		if err := s.forget(record.Key); err != nil {
			return err
		}
		s.onChange(record)
		return nil
	}
	if err := s.disk.SaveDocument(DocumentKind, ID(record.Key), record.Encode()); err != nil {
		return err
	}
	before := s.Get(record.Key)
	record = record.withMatchesOf(before.Matches)
	for i, match := range record.Matches {
		if match.Failure != nil || len(match.Tags) == 0 { // The edit may have mended it, as by adding credentials.
			record.Matches[i].Requested++
		}
	}
	if len(record.Listings()) < len(before.Listings()) {
		_ = s.saveListings(record) // Those of a pattern that has gone are only passed over.
	}
	s.remember(record)
	s.onChange(record)
	return nil
}

func (s *Store) remember(record Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records[record.Key] = record
}

func (s *Store) forget(key Key) error {
	if err := s.disk.SaveDocument(DocumentKind, ID(key), nil); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.records, key)
	return nil
}
