package storage

import "github.com/larder/larder/registry/oci"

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
	evictable   room  // what no pin keeps and nobody reads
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

// FreeKeepingPins is the room that can be had without evicting any pin, not even one that expires.
func (u Usage) FreeKeepingPins() int64 {
	if u.ReadOnly {
		return 0
	}
	return max(0, u.unusedBytes()+u.evictable.bytes)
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

// FitsKeepingPins reports whether the store could have all the given content at once, and keep every pin.
func (s *Store) FitsKeepingPins(sizes map[oci.Digest]int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	free := s.currentUsage().FreeKeepingPins()
	for d, size := range sizes {
		e := s.entries[d]
		hasItsRoom := e != nil && !e.evictable() || s.fills[d] != nil
		if hasItsRoom {
			continue
		}
		if size > free {
			return false
		}
		free -= Footprint(size)
	}
	return true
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
	s.countEvictable(e)
}

func (s *Store) delist(e *entry) {
	if s.pins.counts[e.digest].permanent > 0 && !s.inObjectStore(e) {
		s.usage.Pinned -= Footprint(e.Size)
		s.usage.pinnedFiles--
	}
	s.uncountEvictable(e)
	if e.place != nil {
		s.unpinned.Remove(e.place)
		e.place = nil
	}
}

// addReaders counts readers that come to e, or leave it.
func (s *Store) addReaders(e *entry, delta int) {
	s.uncountEvictable(e)
	e.readers += delta
	s.countEvictable(e)
}

// countEvictable adds e's room to what can be evicted, if it can be.
// uncountEvictable undoes that, and must be called before e's place or readers change.
func (s *Store) countEvictable(e *entry) {
	if e.evictable() {
		s.usage.evictable = s.usage.evictable.plus(e.room())
	}
}

func (s *Store) uncountEvictable(e *entry) {
	if e.evictable() {
		s.usage.evictable = s.usage.evictable.minus(e.room())
	}
}
