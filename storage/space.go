package storage

import (
	"errors"
	"io/fs"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/larder/larder/registry/oci"
)

const (
	blockSize = 4 << 10
	// The records file grows before it can be measured. These allowances keep
	// room for that growth, and for directory entries.
	allowancePerBlob = 1 << 10
	allowance        = 128 << 10
)

// Footprint is how much of the size limit content of the given size takes.
func Footprint(size int64) int64 {
	return (size+blockSize-1)/blockSize*blockSize + allowancePerBlob
}

// Usage accounts for the size limit. Sizes are footprints, in bytes.
type Usage struct {
	Limit    int64
	Stored   int64 // committed content
	Pinned   int64 // the part of Stored under pins that never yield
	Reserved int64 // downloads under way
	Records  int64
	Blobs    int

	// Counts since the store was opened.
	Evictions, EvictedBytes, Damaged, DiskFaults, Yields, VerifiedBytes int64
}

// free is the room for new content once everything that may go has gone.
func (u Usage) free() int64 { return u.Pinnable() - u.Reserved }

// Used is the space that content, downloads and records take.
func (u Usage) Used() int64 { return u.Stored + u.Reserved + u.Records }

// Pinnable is the room that more pins could take, once the downloads under way have passed.
func (u Usage) Pinnable() int64 { return max(0, u.Limit-allowance-u.Records-u.Pinned) }

// Unused is the room that can be had without evicting anything.
func (u Usage) Unused() int64 { return u.Limit - allowance - u.Used() }

// Usage says how the space is used now.
func (s *Store) Usage() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.currentUsage()
}

func (s *Store) currentUsage() Usage {
	u := s.usage
	u.Limit, u.Blobs = s.maxSize, len(s.entries)
	return u
}

func (s *Store) insert(e *entry) {
	s.entries[e.digest] = e
	s.usage.Stored += Footprint(e.Size)
	s.enlist(e)
}

func (s *Store) remove(e *entry) {
	s.delist(e)
	s.usage.Stored -= Footprint(e.Size)
	delete(s.entries, e.digest)
	s.unsaved.blobs[e.digest] = true
	s.saveSoon()
}

// enlist files e by its pins; delist undoes that, and must come before they change.
func (s *Store) enlist(e *entry) {
	switch count := s.pins.counts[e.digest]; {
	case s.inObjectStore(e):
		e.place = s.unpinned.PushFront(e)
	case count.firm > 0:
		s.usage.Pinned += Footprint(e.Size)
	case count.lapsing == 0:
		e.place = s.unpinned.PushFront(e)
	}
}

func (s *Store) delist(e *entry) {
	if s.pins.counts[e.digest].firm > 0 && !s.inObjectStore(e) {
		s.usage.Pinned -= Footprint(e.Size)
	}
	if e.place != nil {
		s.unpinned.Remove(e.place)
		e.place = nil
	}
}

// reserve claims n bytes, evicting what it must. It evicts nothing in vain.
// The caller holds s.layout.
func (s *Store) reserve(n int64) error {
	s.mu.Lock()
	usage := s.currentUsage()
	var victims []*entry
	fits := n <= usage.free()
	if fits {
		victims, fits = s.chooseVictims(n - usage.Unused())
	}
	if !fits {
		s.mu.Unlock()
		return oci.Errorf(oci.NoSpace, "no room for %s: the limit is %s, and the rest is pinned, being read or being downloaded",
			humanize.IBytes(uint64(n)), humanize.IBytes(uint64(s.maxSize)))
	}
	s.usage.Reserved += n
	s.evictAndUnlock(victims)
	return nil
}

func (s *Store) unreserve(n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.usage.Reserved -= n
}

// chooseVictims picks the least recently used content that frees need bytes,
// giving up lapsing pins if it has to, and reports whether that was enough.
func (s *Store) chooseVictims(need int64) ([]*entry, bool) {
	var victims []*entry
	for place := s.unpinned.Back(); place != nil && need > 0; place = place.Prev() {
		if e := place.Value.(*entry); e.readers == 0 {
			victims = append(victims, e)
			need -= Footprint(e.Size)
		}
	}
	if need <= 0 {
		return victims, true
	}
	freed, enough := s.yieldPins(need)
	return append(victims, freed...), enough
}

// evictAndUnlock is entered with s.mu held, and deletes the files without it.
func (s *Store) evictAndUnlock(victims []*entry) {
	for _, e := range victims {
		s.remove(e)
		s.usage.Evictions++
		s.usage.EvictedBytes += e.Size
	}
	s.mu.Unlock()
	for _, e := range victims {
		s.unlink(e)
	}
}

func (s *Store) unlink(e *entry) {
	if err := os.Remove(s.folder.blob(e.digest)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.noteDiskFault(err)
	}
}

// enforceLimit evicts after the records have grown or the limit has shrunk.
func (s *Store) enforceLimit() {
	if over := -s.Usage().Unused(); over > 0 {
		s.shed(over, true)
	}
}

// shed evicts n bytes. If less than that may go, it goes only if partly is set.
func (s *Store) shed(n int64, partly bool) {
	s.layout.Lock()
	defer s.layout.Unlock()
	s.mu.Lock()
	victims, enough := s.chooseVictims(n)
	if !enough && !partly {
		victims = nil
	}
	s.evictAndUnlock(victims)
}

func (s *Store) noteDiskFault(err error) {
	s.mu.Lock()
	s.usage.DiskFaults++
	s.mu.Unlock()
	s.log.Error("disk fault in the data folder", "cause", err)
}
