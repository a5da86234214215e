package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/larder/larder/registry/oci"
)

const (
	formatVersion = 1
	formatLine    = "larder store format %d\n"
)

var algorithms = []string{"sha256", "sha512"}

// folder knows where things are in a data folder.
type folder struct {
	dir  string
	disk disk
}

func (f folder) path(name ...string) string { return filepath.Join(f.dir, filepath.Join(name...)) }
func (f folder) records() string            { return f.path("records.db") }
func (f folder) partial() string            { return f.path("partial") }
func (f folder) backups() string            { return f.path("backups") }
func (f folder) journal() string            { return f.path("records.journal") }
func (f folder) setAside() string           { return f.path(SetAsideName) }

func (f folder) blob(d oci.Digest) string {
	return f.dir + "/blobs/" + strings.Replace(string(d), ":", "/", 1)
}

// claim locks the folder and makes it ready for use. It changes nothing if readOnly is set,
// or if the volume turns out to be read-only, which it reports.
func (f folder) claim(readOnly bool) (lock *flock.Flock, foundReadOnly bool, err error) {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return nil, false, err
	}
	stats, _ := f.disk.StatVolume(f.dir) // If that cannot be known, a write finds out.
	readOnly = readOnly || stats.readOnly

	lock = flock.New(f.path("lock"))
	locked, err := lock.TryLock()
	switch {
	case errors.Is(err, syscall.EROFS): // There is no lock file, and nobody can write here.
		readOnly = true
	case err != nil:
		return nil, false, err
	case !locked:
		return nil, false, errors.New("another Larder process is using it")
	}

	if !readOnly {
		err = f.prepare()
		readOnly = errors.Is(err, syscall.EROFS)
	}
	if readOnly {
		err = ignoreMissing(f.checkFormat())
	}
	if err != nil {
		return nil, false, errors.Join(err, lock.Unlock())
	}
	return lock, readOnly, nil
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// prepare needs no room in a folder that has been used before, so that Larder starts on a full volume.
func (f folder) prepare() error {
	err := f.checkFormat()
	if errors.Is(err, fs.ErrNotExist) {
		err = f.writeFormat()
	}
	if err != nil {
		return err
	}
	if err := f.emptyPartial(); err != nil {
		return err
	}
	for _, algorithm := range algorithms {
		if err := os.MkdirAll(f.path("blobs", algorithm), 0o700); err != nil {
			return err
		}
	}
	return errors.Join(syncPath(f.disk, f.path("blobs")), syncPath(f.disk, f.dir))
}

func (f folder) emptyPartial() error {
	leftovers, err := os.ReadDir(f.partial())
	if err != nil { // It is missing, or is not a folder.
		if err := os.RemoveAll(f.partial()); err != nil {
			return err
		}
		return os.Mkdir(f.partial(), 0o700)
	}
	for _, file := range leftovers {
		if err := os.RemoveAll(f.path("partial", file.Name())); err != nil {
			return err
		}
	}
	return nil
}

func (f folder) checkFormat() error {
	text, err := os.ReadFile(f.path("format"))
	if err != nil {
		return err
	}
	var version int
	_, err = fmt.Sscanf(string(text), formatLine, &version)
	if err != nil || version < 1 {
		return fmt.Errorf("%s does not name a Larder format", f.path("format"))
	}
	if version > formatVersion {
		return fmt.Errorf("it has format %d, and this Larder reads formats up to %d: run a newer Larder",
			version, formatVersion)
	}
	return nil
}

func (f folder) writeFormat() error {
	// Larder deletes files under these names, so it must not adopt another program's.
	for _, taken := range []string{f.path("blobs"), f.partial(), f.records(), f.backups(), f.journal(), f.setAside()} {
		if _, err := os.Lstat(taken); err == nil {
			return fmt.Errorf("it has %s but no format file, so it is not Larder's: choose another folder",
				filepath.Base(taken))
		}
	}
	draft := f.path("format.new")
	if err := os.WriteFile(draft, fmt.Appendf(nil, formatLine, formatVersion), 0o600); err != nil {
		return err
	}
	return publish(f.disk, draft, f.path("format"))
}

// blobSizes lists the committed files. Files that are not named by a digest are left alone.
func (f folder) blobSizes() (map[oci.Digest]int64, error) {
	sizes := map[oci.Digest]int64{}
	for _, algorithm := range algorithms {
		dir, err := os.Open(f.path("blobs", algorithm))
		if errors.Is(err, fs.ErrNotExist) { // Only on a read-only volume.
			continue
		}
		if err != nil {
			return nil, err
		}
		files, err := dir.Readdir(0)
		if err := errors.Join(err, dir.Close()); err != nil {
			return nil, err
		}
		for _, file := range files {
			d, err := oci.ParseDigest(algorithm + ":" + file.Name())
			if err == nil && file.Mode().IsRegular() {
				sizes[d] = file.Size()
			}
		}
	}
	return sizes, nil
}

// ensure creates a folder directly inside the data folder, durably, unless it exists.
func (f folder) ensure(path string) error {
	err := os.Mkdir(path, 0o700)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return syncPath(f.disk, f.dir)
}

// sizeOf is 0 for a file that does not exist.
func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
