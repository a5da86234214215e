package storage

import (
	"errors"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// disk holds the file-system calls that tests watch or make fail. Hits do not use it.
type disk interface {
	WriteAt(file *os.File, p []byte, off int64) error
	Sync(file *os.File) error
	Rename(from, to string) error
	Update(db *bolt.DB, write func(*bolt.Tx) error) error
	StatVolume(path string) (volumeStats, error)
}

// osDisk is the real disk.
type osDisk struct{}

func (osDisk) WriteAt(file *os.File, p []byte, off int64) error {
	_, err := file.WriteAt(p, off)
	return err
}

func (osDisk) Sync(file *os.File) error { return file.Sync() }

func (osDisk) Rename(from, to string) error { return os.Rename(from, to) }

func (osDisk) Update(db *bolt.DB, write func(*bolt.Tx) error) error { return db.Update(write) }

// mountedReadOnly is ST_RDONLY on Linux and MNT_RDONLY on macOS.
const mountedReadOnly = 1

func (osDisk) StatVolume(path string) (volumeStats, error) {
	var stats unix.Statfs_t
	if err := unix.Statfs(path, &stats); err != nil {
		return volumeStats{}, err
	}
	unit := blockUnit(&stats)
	return volumeStats{
		size:       saturate(stats.Blocks, unit),
		free:       saturate(stats.Bavail, unit),
		inodes:     saturate(stats.Files, 1),
		freeInodes: saturate(stats.Ffree, 1),
		readOnly:   stats.Flags&mountedReadOnly != 0,
	}, nil
}

// saturate multiplies without overflow: elastic volumes report sizes near the largest number there is.
func saturate(count uint64, unit int64) int64 {
	const most = 1 << 60
	unit = max(unit, 1)
	return int64(min(count, uint64(most/unit))) * unit
}

// publish makes a finished file appear under its name, completely or not at all.
func publish(d disk, draft, name string) error {
	if err := syncPath(d, draft); err != nil {
		return err
	}
	if err := d.Rename(draft, name); err != nil {
		return err
	}
	return syncPath(d, filepath.Dir(name))
}

func syncPath(d disk, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(file), file.Close())
}
