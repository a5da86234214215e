package storage

import (
	"os"

	"golang.org/x/sys/unix"
)

// startWriteback has the kernel begin to write a span out, so that the sync
// before a commit, which the last byte waits for, has little left to do.
func startWriteback(file *os.File, off, n int64) {
	if raw, err := file.SyscallConn(); err == nil {
		// That sync reports any failure.
		_ = raw.Control(func(fd uintptr) { _ = unix.SyncFileRange(int(fd), off, n, unix.SYNC_FILE_RANGE_WRITE) })
	}
}

// blockUnit is the size of the blocks that statfs counts. Bsize is only the preferred size of a write.
func blockUnit(stats *unix.Statfs_t) int64 { return int64(stats.Frsize) } //nolint:unconvert // 32 bits on some platforms.
