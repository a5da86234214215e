package shared

import (
	"context"
	"encoding/json"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared/internal/bucket"
)

const (
	pinsFolder = "/pins"
	// PinLife is how long a list's pins count after they were last written.
	// So the pins of a list that no replica has any more expire.
	PinLife     = 30 * 24 * time.Hour
	pinsTrusted = 2 * time.Second
)

// ListPins are the pins of one list, by image reference.
type ListPins map[string]storage.Pin

// Pins are those of all lists. The caller must not change them.
type Pins struct {
	Digests map[oci.Digest]bool
	Tags    map[storage.TagName]oci.Digest
	files   map[string]pinFile
}

// Of returns one list's pins, and when they were written.
func (p Pins) Of(list string) (SavedPins, time.Time) {
	file := p.files[pinsOf(list)]
	return file.saved, file.written
}

// SavedPins are a list's pins as they are stored.
type SavedPins struct {
	// Edited dates the version of the list that they belong to.
	Edited time.Time `json:"edited,omitzero"`
	Pins   ListPins  `json:"pins"`
}

type pinFile struct {
	written time.Time
	size    int64
	// settled is set if it was read well after it was written. S3's dates are in whole seconds.
	settled bool
	saved   SavedPins
}

type pinCache struct {
	saves atomic.Int64 // counts the calls of SavePins, each of which outdates the cache

	// lock guards the rest. It is held across calls to the object store, so a waiter must be able to leave.
	lock        *semaphore.Weighted
	read        time.Time
	savesAtRead int64
	all         Pins
}

func pinsOf(list string) string { return pinsFolder + "/" + shortHash(list) }

// SavePins replaces a list's pins. With none, it deletes them.
func (s *ObjectStore) SavePins(ctx context.Context, list string, pins SavedPins) error {
	content, _ := json.Marshal(pins) // Strings and times always encode.
	err := s.do(ctx, uploadTimeout, func(ctx context.Context) error {
		if len(pins.Pins) == 0 {
			return s.driver.Delete(ctx, pinsOf(list))
		}
		return s.driver.Put(ctx, pinsOf(list), content)
	})
	s.pins.saves.Add(1)
	return err
}

// Pins reads what has changed since the last call, unless that was a moment ago.
func (s *ObjectStore) Pins(ctx context.Context) (Pins, error) {
	if err := s.Err(); err != nil {
		return Pins{}, err
	}
	if err := s.pins.lock.Acquire(ctx, 1); err != nil {
		return Pins{}, err
	}
	defer s.pins.lock.Release(1)
	saves := s.pins.saves.Load()
	if saves == s.pins.savesAtRead && time.Since(s.pins.read) < pinsTrusted {
		return s.pins.all, nil
	}

	var files map[string]pinFile
	var changed bool
	err := s.do(ctx, uploadTimeout, func(ctx context.Context) (err error) {
		files, changed, err = s.readPinFiles(ctx, s.pins.all.files)
		return err
	})
	if err != nil {
		return Pins{}, err
	}

	s.pins.savesAtRead = saves
	s.pins.read = time.Now()
	if changed {
		s.pins.all = index(files)
	}
	return s.pins.all, nil
}

// readPinFiles returns the pins that have not expired. It reads only the files that differ from known.
func (s *ObjectStore) readPinFiles(
	ctx context.Context, known map[string]pinFile,
) (files map[string]pinFile, changed bool, err error) {
	files = map[string]pinFile{}
	err = s.driver.Walk(ctx, pinsFolder, func(file bucket.Object) {
		age := time.Since(file.Modified)
		temporary := strings.Contains(file.Name, ".")
		if age < PinLife && !temporary {
			files[file.Name] = pinFile{written: file.Modified, size: file.Size, settled: age > pinsTrusted}
		}
	})
	if err != nil {
		return nil, false, err
	}

	changed = len(files) != len(known)
	for name, file := range files {
		old := known[name]
		if old.settled && old.written.Equal(file.written) && old.size == file.size {
			files[name] = old
			continue
		}
		file.saved, err = s.readPins(ctx, name)
		if err != nil {
			return nil, false, err
		}
		files[name] = file
		changed = true
	}
	return files, changed, nil
}

func (s *ObjectStore) readPins(ctx context.Context, name string) (pins SavedPins, err error) {
	content, err := s.driver.Get(ctx, name)
	if err != nil {
		return pins, ignoreAbsent(err)
	}
	if err := json.Unmarshal(content, &pins); err != nil {
		s.log.Error("a list's pins in the object store are damaged; its next pass writes them again",
			"object", name, "cause", err)
		return SavedPins{}, nil
	}
	return pins, nil
}

func index(files map[string]pinFile) Pins {
	all := Pins{files: files, Digests: map[oci.Digest]bool{}, Tags: map[storage.TagName]oci.Digest{}}
	since := map[storage.TagName]time.Time{}
	for _, file := range files {
		for _, pin := range file.saved.Pins {
			for _, d := range pin.Digests {
				all.Digests[d] = true
			}
			for _, tag := range pin.Tags {
				if !pin.Since.Before(since[tag.TagName]) {
					all.Tags[tag.TagName] = tag.Digest
					since[tag.TagName] = pin.Since
				}
			}
		}
	}
	return all
}
