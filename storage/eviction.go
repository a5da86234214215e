package storage

import (
	"errors"
	"io/fs"
	"os"
)

// room is an amount of space that eviction still has to free.
type room struct{ bytes, files int64 }

func (r room) freed() bool { return r.bytes <= 0 && r.files <= 0 }

func (r room) plus(other room) room {
	return room{bytes: r.bytes + other.bytes, files: r.files + other.files}
}

func (r room) minus(other room) room {
	return room{bytes: r.bytes - other.bytes, files: r.files - other.files}
}

func (e *entry) room() room { return room{bytes: Footprint(e.Size), files: 1} }

// evictable reports whether e could go now.
func (e *entry) evictable() bool { return e.place != nil && e.readers == 0 }

// evictionScope says how far eviction may go.
type evictionScope int

const (
	unpinnedOnly evictionScope = iota
	expiringPinsToo
)

// reserve claims n bytes and makes sure of inodes for so many new files, evicting what it must.
// It evicts nothing in vain. The caller holds s.layout.
func (s *Store) reserve(n, files int64, scope evictionScope) error {
	s.measureVolume()
	usage := s.Usage()
	need := room{bytes: n - usage.unusedBytes()}
	if files > 0 {
		need.files = files - usage.unusedFiles()
	}

	fits := !usage.ReadOnly && n <= usage.free()
	for fits && !need.freed() {
		freed := s.evictBatch(need, scope, false)
		need = need.minus(freed)
		fits = freed.files > 0
	}
	if !fits {
		return usage.noRoom(n)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.usage.Reserved += n
	return nil
}

func (s *Store) unreserve(n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.usage.Reserved -= n
}

// evictBatch evicts some of the least recently used content towards need, and returns the room that this has freed.
// If all of need cannot be had, it evicts only if partly is set. The caller holds s.layout.
func (s *Store) evictBatch(need room, scope evictionScope, partly bool) (freed room) {
	s.mu.Lock()
	short := need.minus(s.usage.evictable)
	enough := short.freed() || scope == expiringPinsToo && s.evictPins(short)

	var victims []*entry
	for place := s.unpinned.Back(); place != nil && (enough || partly); place = place.Prev() {
		if e := place.Value.(*entry); e.evictable() {
			victims = append(victims, e)
			freed = freed.plus(e.room())
		}
		if need.minus(freed).freed() || len(victims) == batchSize {
			break
		}
	}
	for _, e := range victims {
		s.remove(e)
		s.usage.Evictions++
		s.usage.EvictedBytes += e.Size
	}
	s.mu.Unlock()

	for _, e := range victims {
		s.unlink(e)
	}
	return freed
}

func (s *Store) unlink(e *entry) {
	if err := os.Remove(s.folder.blob(e.digest)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.noteDiskFault(err)
	}
}

// enforceLimit evicts after the records have grown or the limit has shrunk.
func (s *Store) enforceLimit() {
	if over := s.Usage().overLimit(); over > 0 {
		s.evict(room{bytes: over}, expiringPinsToo, true)
	}
}

// evict evicts until the room is freed, and reports whether it evicted anything.
// If less than that can go, it goes only if partly is set.
func (s *Store) evict(need room, scope evictionScope, partly bool) (evicted bool) {
	s.layout.Lock()
	defer s.layout.Unlock()
	for !need.freed() && !s.Usage().ReadOnly {
		freed := s.evictBatch(need, scope, partly)
		if freed.files == 0 {
			break
		}
		need = need.minus(freed)
		evicted = true
	}
	return evicted
}
