package storage

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/larder/larder/internal/setting"
	"github.com/larder/larder/registry/oci"
)

// spareInodes are left free, so that records can be saved and compacted when content has taken the rest.
const spareInodes = 4

// volumeStats is what the file system reports. A size or an inode count of 0 means that it sets no such limit.
type volumeStats struct {
	size, free         int64
	inodes, freeInodes int64
	readOnly           bool
}

// volume is the last measurement of the data folder's volume. Its capacities include what the store already has,
// so they stay true as content comes and goes, until another program writes to the volume.
type volume struct {
	size         int64 // 0 if the volume sets no limit on bytes
	byteCapacity int64
	limitsFiles  bool
	fileCapacity int64 // for blobs and downloads
}

// measureVolume asks the file system how much room there is.
// The caller holds s.layout, so that no eviction is half done.
func (s *Store) measureVolume() {
	// Read before the volume is, so that a write in between makes the capacity too small, never too large.
	s.mu.Lock()
	onDisk := s.usage.Stored + s.usage.Records + s.arrived.Load()
	files := s.currentUsage().files
	s.mu.Unlock()

	stats, err := s.disk.StatVolume(s.folder.dir)
	if err != nil {
		return // The last measurement stands, and a write reports whatever is wrong.
	}
	if stats.readOnly {
		s.setReadOnly(true)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.usage.volume = volume{
		size:         stats.size,
		byteCapacity: onDisk + stats.free,
		limitsFiles:  stats.inodes > 0,
		fileCapacity: files + stats.freeInodes - spareInodes,
	}
}

// refreshVolume is measureVolume for a caller that does not hold s.layout.
func (s *Store) refreshVolume() {
	s.layout.Lock()
	defer s.layout.Unlock()
	s.measureVolume()
}

// capacity is the most that the data folder can hold: the size limit, or less if the volume has less.
func (u Usage) capacity() int64 {
	if u.volume.size == 0 {
		return u.Limit
	}
	return min(u.Limit, u.volume.byteCapacity)
}

// volumeHasFree reports whether the volume has n bytes free, whatever the size limit and the reservations.
func (u Usage) volumeHasFree(n int64) bool {
	return u.volume.size == 0 || u.Stored+u.Records+n <= u.volume.byteCapacity
}

// unusedFiles is how many more files can be created without evicting anything.
func (u Usage) unusedFiles() int64 {
	if !u.volume.limitsFiles {
		return math.MaxInt32
	}
	return u.volume.fileCapacity - u.files
}

// pinsTakeAllFiles reports whether no eviction could free an inode for new content.
func (u Usage) pinsTakeAllFiles() bool {
	return u.volume.limitsFiles && u.pinnedFiles >= u.volume.fileCapacity
}

// Constraint is "" when --max-size is what limits the store. Otherwise it is a clause that names what does,
// such as "the volume is out of inodes".
func (u Usage) Constraint() string {
	free := formatSize(u.volume.byteCapacity - u.Used())
	switch {
	case u.ReadOnly:
		return ErrReadOnly.Error()
	case u.unusedFiles() <= 0:
		return "the volume is out of inodes"
	case u.capacity() == u.Limit:
		return ""
	case u.volume.size < u.Limit:
		size := formatSize(u.volume.size)
		return fmt.Sprintf("the volume has only %s in all (%s free), less than %s allows", size, free, limitName())
	default:
		return fmt.Sprintf("the volume has only %s free, less than %s allows", free, limitName())
	}
}

// noRoom is the error for n bytes that do not fit although all that may be evicted was counted as free.
func (u Usage) noRoom(n int64) error {
	if u.ReadOnly {
		return errReadOnly()
	}
	cause := u.Constraint()
	if cause == "" {
		cause = "the limit is " + formatSize(u.Limit)
	}
	return oci.Errorf(oci.NoSpace, "no room for %s: %s, and the rest is pinned, being read or being downloaded",
		formatSize(n), cause)
}

func limitName() string { return setting.Name("--max-size") }

func formatSize(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// CheckRoom returns an error of kind [oci.NoSpace] that names the cause, unless the records can grow by n bytes
// within the size limit and the volume. Content that could be evicted counts as room.
func (s *Store) CheckRoom(n int64) error {
	s.refreshVolume()
	usage := s.Usage()
	if usage.ReadOnly {
		return errReadOnly()
	}
	if n > usage.Pinnable() {
		s.compactForRoom()
		usage = s.Usage()
	}
	if n <= usage.Pinnable() {
		return nil
	}

	cause := usage.Constraint()
	if cause == "" {
		cause = limitName() + " is " + formatSize(usage.Limit)
	}
	return oci.Errorf(oci.NoSpace, "no room for %s of records: %s; pinned content takes %s and records take %s",
		formatSize(n), cause, formatSize(usage.Pinned), formatSize(usage.Records))
}

// isFull reports whether a write failed for lack of bytes or inodes.
func isFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// retryWithRoom runs write, and if the volume turns out to be full, evicts about n bytes and runs it again.
// That covers what no measurement foresees: another program, a quota, or records that grow more than expected.
func (s *Store) retryWithRoom(n int64, write func() error) error {
	const maxRetries = 4
	err := write()
	for retry := range maxRetries {
		if !isFull(err) || !s.evictForWrite(max(n, allowance)<<retry) {
			break
		}
		err = write()
	}
	return err
}

// evictForWrite evicts n bytes, or as much as it can, and reports whether that was anything.
func (s *Store) evictForWrite(n int64) bool {
	s.refreshVolume()
	need := room{bytes: n}
	if s.Usage().unusedFiles() <= -spareInodes {
		need = room{files: spareInodes}
	}
	return s.evict(need, expiringPinsToo, true)
}

// diskFault counts a failed write, and returns the error for its caller.
func (s *Store) diskFault(err error) error {
	s.noteDiskFault(err)
	if isReadOnly(err) {
		return errReadOnly()
	}
	if !isFull(err) {
		return oci.Errorf(oci.NoSpace, "the disk failed: %w", err)
	}
	cause := cmp.Or(s.Usage().Constraint(), "the volume is full")
	return oci.Errorf(oci.NoSpace, "%s, and too little can be evicted: %w", cause, err)
}

// noteDiskFault counts a failed write. It logs only some, since a broken disk fails every one.
func (s *Store) noteDiskFault(err error) {
	if isReadOnly(err) {
		s.setReadOnly(true)
		return
	}

	s.mu.Lock()
	s.usage.DiskFaults++
	faults := s.usage.DiskFaults
	s.mu.Unlock()

	s.faultLog.Do(func() { s.log.Error("disk fault in the data folder", "cause", err, "faults", faults) })
}
