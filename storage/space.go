package storage

import (
	"errors"
	"io/fs"
	"os"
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
	Pinned   int64 // the part of Stored that cannot be evicted
	Reserved int64 // downloads under way
	Records  int64 // records.db and the files that go with it
	Blobs    int

	// Counts since the store was opened.
	Evictions     int64
	EvictedBytes  int64
	Damaged       int64 // files found missing or damaged
	DiskFaults    int64 // failed writes
	Yields        int64 // times that expiring pins were evicted to make room
	VerifiedBytes int64

	// ReadOnly is set while the data folder cannot be written.
	ReadOnly bool
	// RecordsDamaged is set once damaged records have been replaced, until the file [SetAsideName] is removed.
	RecordsDamaged bool

	volume      volume
	files       int64 // blobs and downloads
	pinnedFiles int64 // the blobs that Pinned counts
}

// free is the room for new content once everything that can be evicted has been.
func (u Usage) free() int64 { return max(0, u.capacity()-allowance-u.Records-u.Pinned) - u.Reserved }

// Used is the space that content, downloads and records take.
func (u Usage) Used() int64 { return u.Stored + u.Reserved + u.Records }

// Pinnable is the room that more pins could take, within the size limit and the volume,
// once the downloads under way have passed.
func (u Usage) Pinnable() int64 {
	if u.ReadOnly || u.pinsTakeAllFiles() {
		return 0
	}
	return max(0, u.capacity()-allowance-u.Records-u.Pinned)
}

// Unused is the room that can be had, within the size limit and the volume, without evicting anything.
func (u Usage) Unused() int64 {
	if u.ReadOnly || u.unusedFiles() <= 0 {
		return min(0, u.unusedBytes())
	}
	return u.unusedBytes()
}

func (u Usage) unusedBytes() int64 { return u.capacity() - allowance - u.Used() }

// overLimit is positive when the size limit is exceeded, whatever the volume has.
func (u Usage) overLimit() int64 { return u.Used() + allowance - u.Limit }

// Usage says how the space is used now.
func (s *Store) Usage() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.currentUsage()
}

func (s *Store) currentUsage() Usage {
	u := s.usage
	u.Limit = s.maxSize
	u.Blobs = len(s.entries)
	u.files = int64(len(s.entries) + len(s.fills))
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

// enlist counts e as pinned, or queues it for eviction, according to its pins.
// delist undoes that, and must be called before they change.
func (s *Store) enlist(e *entry) {
	count := s.pins.counts[e.digest]
	switch {
	case s.inObjectStore(e):
		e.place = s.unpinned.PushFront(e)
	case count.permanent > 0:
		s.usage.Pinned += Footprint(e.Size)
		s.usage.pinnedFiles++
	case count.expiring == 0:
		e.place = s.unpinned.PushFront(e)
	}
}

func (s *Store) delist(e *entry) {
	if s.pins.counts[e.digest].permanent > 0 && !s.inObjectStore(e) {
		s.usage.Pinned -= Footprint(e.Size)
		s.usage.pinnedFiles--
	}
	if e.place != nil {
		s.unpinned.Remove(e.place)
		e.place = nil
	}
}

// room is an amount of space that eviction still has to free.
type room struct{ bytes, files int64 }

func (r room) freed() bool { return r.bytes <= 0 && r.files <= 0 }

func (r room) without(e *entry) room {
	return room{bytes: r.bytes - Footprint(e.Size), files: r.files - 1}
}

// reserve claims n bytes and makes sure of inodes for so many new files, evicting what it must.
// It evicts nothing in vain. The caller holds s.layout.
func (s *Store) reserve(n, files int64) error {
	s.measureVolume()

	s.mu.Lock()
	usage := s.currentUsage()
	need := room{bytes: n - usage.unusedBytes()}
	if files > 0 {
		need.files = files - usage.unusedFiles()
	}

	var victims []*entry
	fits := !usage.ReadOnly && n <= usage.free()
	if fits {
		victims, fits = s.chooseVictims(need)
	}
	if !fits {
		s.mu.Unlock()
		return usage.noRoom(n)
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

// chooseVictims picks the least recently used content that frees enough room,
// evicting expiring pins if it has to, and reports whether that was enough.
func (s *Store) chooseVictims(need room) ([]*entry, bool) {
	var victims []*entry
	for place := s.unpinned.Back(); place != nil && !need.freed(); place = place.Prev() {
		if e := place.Value.(*entry); e.readers == 0 {
			victims = append(victims, e)
			need = need.without(e)
		}
	}
	if need.freed() {
		return victims, true
	}
	freed, enough := s.evictPins(need)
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
	if over := s.Usage().overLimit(); over > 0 {
		s.evict(room{bytes: over}, true)
	}
}

// evict evicts until the room is freed, and reports whether it evicted anything.
// If less than that can go, it goes only if partly is set.
func (s *Store) evict(need room, partly bool) bool {
	s.layout.Lock()
	defer s.layout.Unlock()

	s.mu.Lock()
	if s.usage.ReadOnly {
		s.mu.Unlock()
		return false
	}
	victims, enough := s.chooseVictims(need)
	if !enough && !partly {
		victims = nil
	}
	s.evictAndUnlock(victims)
	return len(victims) > 0
}
