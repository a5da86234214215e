package storage

import (
	"errors"
	"os"
	"time"

	bolt "go.etcd.io/bbolt"
)

// bbolt reuses the pages of deleted records, but never gives them back. Compaction copies the live records
// to a new file, which then replaces records.db.
const (
	// In the background, the file is compacted once at least half of it, and this much, is free.
	minFreeToCompact = 256 << 10
	// CheckRoom compacts for less, rather than refuse.
	minFreeToCompactForRoom = 64 << 10

	compactionInterval   = 10 * time.Second // at least, so that a series of edits does not copy the file for each
	compactionRetryDelay = time.Minute
	compactionTxSize     = 8 << 20 // bounds the memory of a compaction
)

// freeInRecords is the size of the pages of records.db that hold nothing. The caller holds s.saving.
func (s *Store) freeInRecords() int64 {
	stats := s.db.Stats()
	return int64(stats.FreePageN+stats.PendingPageN) * int64(s.db.Info().PageSize)
}

// compactIfSparse compacts records.db if much of it is free.
func (s *Store) compactIfSparse() {
	s.saving.Lock()
	defer s.saving.Unlock()

	if s.Usage().ReadOnly || time.Now().Before(s.nextCompaction) {
		return
	}
	free := s.freeInRecords()
	if free >= minFreeToCompact && 2*free >= sizeOf(s.folder.records()) {
		s.compact()
	}
}

// compactForRoom compacts records.db if that frees any room to speak of.
func (s *Store) compactForRoom() {
	s.saving.Lock()
	defer s.saving.Unlock()

	backingOff := s.compactionFailed && time.Now().Before(s.nextCompaction)
	if !backingOff && s.freeInRecords() >= minFreeToCompactForRoom {
		s.compact()
	}
}

// compact replaces records.db with a copy that has no free pages. A crash leaves one file or the other,
// and both have the same records. The caller holds s.saving, so nothing uses the file meanwhile.
func (s *Store) compact() {
	before := sizeOf(s.folder.records())
	live := before - s.freeInRecords()

	// If records and pins fill the size limit, the copy exceeds it for a moment: nothing else could free room.
	release := s.reserveForRecords(live, 1)
	if !s.Usage().volumeHasFree(live) {
		release()
		s.postponeCompaction()
		return
	}
	err := s.replaceWithCompactCopy()
	release()
	s.countRecords()
	s.refreshVolume()

	if err != nil {
		s.postponeCompaction()
		s.noteDiskFault(err)
		return
	}
	s.journal.upToDate = false // It has the deleted records too.
	s.updateJournal(nil)
	s.compactionFailed = false
	s.nextCompaction = time.Now().Add(compactionInterval)
	s.log.Info("compacted the records", "before", formatSize(before), "after", formatSize(sizeOf(s.folder.records())))
}

func (s *Store) postponeCompaction() {
	s.compactionFailed = true
	s.nextCompaction = time.Now().Add(compactionRetryDelay)
}

func (s *Store) replaceWithCompactCopy() error {
	return s.replaceRecords(func(db *bolt.DB) error {
		return guardRecords(s.folder.records(), func() error { return bolt.Compact(db, s.db, compactionTxSize) })
	})
}

// replaceRecords has fill write a new records file under a temporary name, and then puts that file to use.
func (s *Store) replaceRecords(fill func(*bolt.DB) error) error {
	draft := s.folder.path("partial", "records.db")
	defer os.Remove(draft) //nolint:errcheck // Gone unless a step failed.

	db, err := openRecords(draft, false)
	if err != nil {
		return err
	}
	db.NoSync = true // One sync at the end is enough for a file that nobody uses yet.
	err = fill(db)
	db.NoSync = false
	if err == nil {
		err = syncPath(s.disk, draft)
	}
	if err == nil {
		err = s.disk.Rename(draft, s.folder.records())
	}
	if err != nil {
		return errors.Join(err, db.Close())
	}

	if s.db != nil {
		_ = s.db.Close() // Its file is gone, and all that it held is in the new one.
	}
	s.db = db
	s.renameUnsynced = true
	return s.syncRename()
}

// syncRename makes the last replacement of records.db durable. Until it has, no write may be acknowledged,
// since a crash could bring back the old file.
func (s *Store) syncRename() error {
	if !s.renameUnsynced {
		return nil
	}
	err := syncPath(s.disk, s.folder.dir)
	s.renameUnsynced = err != nil
	return err
}
