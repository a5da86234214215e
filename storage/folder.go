package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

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
func (f folder) copies() string             { return f.path("copies") }

func (f folder) blob(d oci.Digest) string {
	return f.dir + "/blobs/" + strings.Replace(string(d), ":", "/", 1)
}

// claim locks the folder and makes it ready for use.
func (f folder) claim() (*flock.Flock, error) {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(f.path("lock"))
	if free, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !free {
		return nil, errors.New("another Larder process is using it")
	}
	if err := f.prepare(); err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	return lock, nil
}

// prepare needs no room in a folder that has been used before, so that Larder starts on a full volume.
func (f folder) prepare() error {
	if err := f.checkFormat(); err != nil {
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
	if errors.Is(err, fs.ErrNotExist) {
		return f.writeFormat()
	} else if err != nil {
		return err
	}
	var version int
	if _, err := fmt.Sscanf(string(text), formatLine, &version); err != nil || version < 1 {
		return fmt.Errorf("%s does not name a Larder format", f.path("format"))
	}
	if version > formatVersion {
		return fmt.Errorf("it has format %d, and this Larder reads formats up to %d: run a newer Larder", version, formatVersion)
	}
	return nil
}

func (f folder) writeFormat() error {
	// Larder deletes files under these names, so it must not adopt another program's.
	for _, taken := range []string{f.path("blobs"), f.partial(), f.records()} {
		if _, err := os.Lstat(taken); err == nil {
			return fmt.Errorf("it has %s but no format file, so it is not Larder's: choose another folder", filepath.Base(taken))
		}
	}
	draft := f.path("format.new")
	if err := os.WriteFile(draft, fmt.Appendf(nil, formatLine, formatVersion), 0o600); err != nil {
		return err
	}
	return publish(f.disk, draft, f.path("format"))
}

// blobSizes lists the committed files. Strangers among them are left alone.
func (f folder) blobSizes() (map[oci.Digest]int64, error) {
	sizes := map[oci.Digest]int64{}
	for _, algorithm := range algorithms {
		dir, err := os.Open(f.path("blobs", algorithm))
		if err != nil {
			return nil, err
		}
		files, err := dir.Readdir(0)
		if err := errors.Join(err, dir.Close()); err != nil {
			return nil, err
		}
		for _, file := range files {
			if d, err := oci.ParseDigest(algorithm + ":" + file.Name()); err == nil && file.Mode().IsRegular() {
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
