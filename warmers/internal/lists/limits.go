package lists

import (
	"fmt"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

const (
	maxLists            = 1000
	maxListsInNamespace = 100

	// A list takes about twice its length in records.db, and once more as its backup.
	storedCopies = 3
	// PinSize is about what one image's pin takes in records.db.
	PinSize = 1 << 10
)

// ErrTooManyLists is the error for creating a list past the limit.
var ErrTooManyLists = fmt.Errorf("the limit of %d lists, or %d in a namespace, is reached", maxLists, maxListsInNamespace)

// reservation is an edit that counts against the limits while it is being committed.
type reservation struct {
	record  Record
	creates bool
	bytes   int64
}

// reserve checks an edit against the limits on the number of lists and on space.
// The caller calls release once the edit has been saved or given up.
func (s *Store) reserve(current, next Record) (release func(), err error) {
	// An edit that needs no room must not reach the other replicas either, if this one cannot save it.
	if s.disk.Usage().ReadOnly {
		return nil, oci.Errorf(oci.NoSpace, "the list cannot be stored: %w", storage.ErrReadOnly)
	}
	edit := &reservation{record: next, creates: !current.Exists(), bytes: roomNeeded(current, next)}
	release = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.reservations, edit)
	}
	bytesInAll, err := s.addReservation(edit)
	if err != nil || edit.bytes == 0 {
		return release, err
	}
	if err := s.disk.CheckRoom(bytesInAll); err != nil {
		release()
		return nil, fmt.Errorf("the list cannot be stored: %w", err)
	}
	return release, nil
}

// addReservation returns the room that all reserved edits need, this one included.
func (s *Store) addReservation(edit *reservation) (bytes int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if edit.creates && s.tooManyLists(edit.record) {
		return 0, ErrTooManyLists
	}
	s.reservations[edit] = true
	for reserved := range s.reservations {
		bytes += reserved.bytes
	}
	return bytes, nil
}

// roomNeeded is 0 for an edit that hardly grows a list, so that a full store can always be put right.
func roomNeeded(current, next Record) int64 {
	growth := len(next.Encode()) - len(current.Encode())
	addedImages := max(0, len(next.Images)-len(current.Images))
	if addedImages == 0 && growth < PinSize && current.Exists() || !next.Exists() {
		return 0
	}
	return int64(storedCopies*max(0, growth) + PinSize*addedImages)
}

// tooManyLists counts discovered lists apart from declared ones, and lets no
// namespace of a cluster take all the places. The caller holds s.mu.
func (s *Store) tooManyLists(next Record) bool {
	var total, inNamespace int
	count := func(other Record) {
		if !other.Exists() || other.Discovered != next.Discovered || other.Key == next.Key {
			return
		}
		total++
		if other.Namespace == next.Namespace {
			inNamespace++
		}
	}
	for _, record := range s.records {
		count(record)
	}
	for edit := range s.reservations {
		if edit.creates && !s.records[edit.record.Key].Exists() {
			count(edit.record)
		}
	}
	inCluster := next.Source != FromFile && next.Namespace != ""
	return total >= maxLists || inCluster && inNamespace >= maxListsInNamespace
}
