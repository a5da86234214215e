package storage

import (
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/larder/larder/registry/oci"
)

// fakeDisk makes a real folder act as a small volume. It also lists the calls that reach it, and can fail them.
type fakeDisk struct {
	dir     string
	options Options

	mu       sync.Mutex
	size     int64 // 0 for no limit
	inodes   int64 // 0 for no limit
	foreign  int64 // bytes that another program has written
	fail     func(call string) error
	calls    []string
	readOnly bool
	logs     []string
}

func (d *fakeDisk) open(t *testing.T, maxSize int64) *Store {
	t.Helper()
	if d.dir == "" {
		d.dir = t.TempDir()
	}
	s, err := open(d.dir, maxSize, slog.New(slog.NewTextHandler(d, nil)), d.options, d)
	require.NoError(t, err)
	return s
}

// Write collects the store's log.
func (d *fakeDisk) Write(line []byte) (int, error) {
	d.set(func() { d.logs = append(d.logs, string(line)) })
	return len(line), nil
}

func (d *fakeDisk) logLines() (lines []string) {
	d.set(func() { lines = slices.Clone(d.logs) })
	return lines
}

// set changes the fields while a store is using the disk.
func (d *fakeDisk) set(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
}

// failOn makes the calls that start with prefix fail.
func (d *fakeDisk) failOn(prefix string, err error) {
	d.set(func() {
		d.fail = func(call string) error {
			if strings.HasPrefix(call, prefix) {
				return err
			}
			return nil
		}
	})
}

// takeCalls returns the calls since the last time, but for those of the background saver.
func (d *fakeDisk) takeCalls() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	calls := slices.DeleteFunc(d.calls, func(call string) bool {
		return call == "update" || strings.HasSuffix(call, " records.journal")
	})
	d.calls = nil
	return calls
}

// place names the part of the data folder that path is in. A folder's name ends in a slash.
func (d *fakeDisk) place(path string) string {
	if filepath.Base(path) == "records.journal" { // Its draft counts as the journal too.
		return "records.journal"
	}
	relative, _ := filepath.Rel(d.dir, path)
	top, _, _ := strings.Cut(relative, "/")
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		return top + "/"
	}
	return top
}

// begin notes a call that needs so many free bytes, and returns the error that it is to fail with.
func (d *fakeDisk) begin(call string, need int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.calls = append(d.calls, call)
	if d.readOnly {
		return syscall.EROFS
	}
	if d.fail != nil {
		if err := d.fail(call); err != nil {
			return err
		}
	}
	if d.size > 0 && need > d.stats().free {
		return syscall.ENOSPC
	}
	return nil
}

func (d *fakeDisk) stats() volumeStats {
	used := d.foreign
	var files int64
	_ = filepath.Walk(d.dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() { // A file may go during the walk.
			used += info.Size()
			files++
		}
		return nil
	})
	return volumeStats{
		size:       d.size,
		free:       max(0, d.size-used),
		inodes:     d.inodes,
		freeInodes: max(0, d.inodes-files),
		readOnly:   d.readOnly,
	}
}

func (d *fakeDisk) StatVolume(string) (volumeStats, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stats(), nil
}

func (d *fakeDisk) WriteAt(file *os.File, p []byte, off int64) error {
	growth := off + int64(len(p)) - sizeOf(file.Name())
	if err := d.begin("write "+d.place(file.Name()), growth); err != nil {
		return err
	}
	return osDisk{}.WriteAt(file, p, off)
}

func (d *fakeDisk) Sync(file *os.File) error { return d.begin("sync "+d.place(file.Name()), 0) }

func (d *fakeDisk) Rename(from, to string) error {
	if err := d.begin("rename to "+d.place(to), 0); err != nil {
		return err
	}
	return os.Rename(from, to)
}

func (d *fakeDisk) Update(db *bolt.DB, write func(*bolt.Tx) error) error {
	if err := d.begin("update", growthStep); err != nil {
		return err
	}
	return db.Update(write)
}

func TestCommitSyncsTheFileThenRenamesItThenSyncsTheFolder(t *testing.T) {
	disk := &fakeDisk{}
	s := disk.open(t, minSize)
	defer mustClose(t, s)
	disk.takeCalls()

	put(t, s, 1, 100)
	require.Equal(t, []string{"write partial", "sync partial", "rename to blobs", "sync blobs/"}, disk.takeCalls())
}

func TestCallersThatWaitForASaveShareItOnlyIfItSucceeds(t *testing.T) {
	disk := &fakeDisk{}
	s := disk.open(t, minSize)
	defer mustClose(t, s)
	pin := Pin{Digests: []oci.Digest{oci.DigestOf(nil)}}

	s.SetPin("first", pin)
	firstCaller := s.savesBegun.Load()
	require.NoError(t, s.Sync())

	disk.failOn("update", syscall.EIO)
	s.SetPin("second", pin)
	secondCaller := s.savesBegun.Load()
	require.Error(t, s.Sync())

	require.NoError(t, s.saveAfter(firstCaller), "its change is saved, so it needs no write")
	require.Error(t, s.saveAfter(secondCaller))
	disk.set(func() { disk.fail = nil })
	require.NoError(t, s.saveAfter(secondCaller))
}

func TestACommitThatCannotBeMadeDurableStoresNothing(t *testing.T) {
	for _, step := range []string{"sync partial", "rename to blobs", "sync blobs/"} {
		t.Run(step, func(t *testing.T) {
			disk := &fakeDisk{}
			s := disk.open(t, minSize)
			defer mustClose(t, s)
			disk.failOn(step, syscall.EIO)

			d, body := content(1, 100)
			f, err := s.Create(d, 100, byApp)
			require.NoError(t, err)
			_, err = f.WriteAt(body, 0)
			require.NoError(t, err)
			err = f.Commit()
			require.ErrorIs(t, err, syscall.EIO)
			require.Equal(t, oci.NoSpace, oci.KindOf(err))

			progress, err := f.Await(t.Context(), 99)
			require.ErrorIs(t, err, syscall.EIO)
			require.Equal(t, Progress{Readable: 99}, progress, "a follower must not get the last byte")
			_, held := s.Holding(app, d, AsBlob)
			require.False(t, held)
			require.False(t, stored(s, d))
			require.NoFileExists(t, f.file.Name())
			require.Zero(t, s.Usage().Stored+s.Usage().Reserved)
		})
	}
}

func TestTheRealDiskReportsAFailedSync(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	require.NoError(t, err)
	require.NoError(t, file.Close())
	require.ErrorIs(t, osDisk{}.Sync(file), os.ErrClosed)
}
