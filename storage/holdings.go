package storage

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/larder/larder/registry/oci"
)

// Role distinguishes manifests from blobs. The same bytes can be held as either, and
// one must not be served as the other.
type Role bool

// The roles of stored bytes.
const (
	AsBlob     Role = false
	AsManifest Role = true
)

// Holding records that a repository has some content.
type Holding struct {
	Repo oci.Repo `json:"repo"`
	// MediaType is set for a manifest and empty for a blob.
	MediaType string `json:"mediaType,omitempty"`
	// Open content may go to any client. The rest is private.
	Open bool `json:"open,omitempty"`
}

// Role is what the content is held as.
func (h Holding) Role() Role { return h.MediaType != "" }

type holdings []Holding

func (hs holdings) index(repo oci.Repo, role Role) int {
	return slices.IndexFunc(hs, func(h Holding) bool { return h.Repo == repo && h.Role() == role })
}

// with adds h. Content that has been open once stays open.
func (hs holdings) with(h Holding) holdings {
	i := hs.index(h.Repo, h.Role())
	if i < 0 {
		return append(hs, h)
	}
	hs[i].Open = hs[i].Open || h.Open
	return hs
}

// entry is one committed file.
type entry struct {
	blobRecord
	digest   oci.Digest
	readers  int
	shared   atomic.Pointer[os.File] // the descriptor of its views, while it has readers
	uploaded bool                    // the object store has it
	place    *list.Element           // in Store.unpinned; nil while pinned
}

func byLastUse(a, b *entry) int { return cmp.Compare(a.LastUse, b.LastUse) }

// Holding returns repo's holding of d, and counts as a use of it. It reads no file.
func (s *Store) Holding(repo oci.Repo, d oci.Digest, role Role) (Holding, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[d]; e != nil {
		if i := e.Holdings.index(repo, role); i >= 0 {
			s.touch(e)
			return e.Holdings[i], true
		}
	}
	return Holding{}, false
}

// OpenHolding returns an open holding of d by any repository.
func (s *Store) OpenHolding(d oci.Digest, role Role) (Holding, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[d]; e != nil {
		for _, h := range e.Holdings {
			if h.Open && h.Role() == role {
				return h, true
			}
		}
	}
	return Holding{}, false
}

// Reusable reports whether d is stored or arriving under a holding that accept takes.
func (s *Store) Reusable(d oci.Digest, accept func(Holding) bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()

	if e := s.entries[d]; e != nil && slices.ContainsFunc(e.Holdings, accept) {
		return true
	}
	f := s.fills[d]
	return f != nil && slices.ContainsFunc(f.holdings, accept)
}

// Reuse adds h to the copy of d, stored or else arriving, that has a holding which
// accept takes. The two are judged apart: anyone can start a fill under any digest.
func (s *Store) Reuse(d oci.Digest, h Holding, accept func(Holding) bool) (arriving *Fill, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[d]; e != nil && slices.ContainsFunc(e.Holdings, accept) {
		s.hold(e, h)
		return nil, true
	}
	if f := s.fills[d]; f != nil && slices.ContainsFunc(f.holdings, accept) {
		f.holdings = f.holdings.with(h)
		return f, true
	}
	return nil, false
}

// Hold is for a caller that has the bytes itself. It adds a holding to content
// that is stored or arriving, and reports whether there was any.
func (s *Store) Hold(d oci.Digest, h Holding) bool {
	_, ok := s.Reuse(d, h, func(Holding) bool { return true })
	return ok
}

func (s *Store) hold(e *entry, h Holding) {
	e.Holdings = e.Holdings.with(h)
	s.touch(e)
	s.unsaved.blobs[e.digest] = true
	s.saveSoon()
}

// Touch counts as a use of d, if it is stored.
func (s *Store) Touch(d oci.Digest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[d]; e != nil {
		s.touch(e)
	}
}

func (s *Store) touch(e *entry) {
	if e.place != nil {
		s.unpinned.MoveToFront(e.place)
	}
	if now := time.Now().UnixMilli(); now != e.LastUse {
		e.LastUse = now
		s.unsaved.used[e.digest] = true
	}
}

var errNotStored = fmt.Errorf("not in the store: %w", fs.ErrNotExist)

// File is committed content, which is not evicted until Close.
type File struct {
	*os.File
	Size int64

	store *Store
	entry *entry
}

// Read opens committed content, whoever holds it. If it is not stored, or its
// file is missing or of the wrong size, the error is [fs.ErrNotExist].
func (s *Store) Read(d oci.Digest) (*File, error) {
	e, err := s.enter(d)
	if err != nil {
		return nil, err
	}
	file, err := openSized(s.folder.blob(d), e.Size)
	if err != nil {
		s.leaveUnread(e, err)
		return nil, err
	}
	return &File{File: file, Size: e.Size, store: s, entry: e}, nil
}

// enter counts a reader of d, which must then leave.
func (s *Store) enter(d oci.Digest) (*entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[d]
	if e == nil || len(e.Holdings) == 0 {
		return nil, errNotStored
	}
	s.addReaders(e, +1)
	return e, nil
}

// leaveUnread is for a reader that could not open the file. If that is gone, so is the entry.
func (s *Store) leaveUnread(e *entry, cause error) {
	s.leave(e)
	if errors.Is(cause, fs.ErrNotExist) {
		s.discard(e, cause)
	}
}

func openSized(path string, size int64) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil {
		err = checkSize(info, size)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func checkSize(info fs.FileInfo, size int64) error {
	if info.Size() != size {
		return fmt.Errorf("its file has %d bytes of %d: %w", info.Size(), size, fs.ErrNotExist)
	}
	return nil
}

// Close lets the content be evicted again.
func (f *File) Close() error {
	err := f.File.Close()
	if !errors.Is(err, os.ErrClosed) {
		f.store.leave(f.entry)
	}
	return err
}

// Discard removes content that its reader found damaged.
func (f *File) Discard(cause error) { f.store.discard(f.entry, cause) }

func (s *Store) leave(e *entry) {
	var unused *os.File
	s.mu.Lock()
	s.addReaders(e, -1)
	if e.readers == 0 {
		unused = e.shared.Swap(nil)
	}
	s.mu.Unlock()
	if unused != nil {
		_ = unused.Close() // Only read.
	}
}

func (s *Store) discard(e *entry, cause error) {
	s.layout.Lock()
	defer s.layout.Unlock()
	s.mu.Lock()
	current := s.entries[e.digest] == e
	if current {
		s.remove(e)
		s.usage.Damaged++
	}
	s.mu.Unlock()
	if current {
		s.log.Warn("dropped damaged content; the next pull or pass that needs it fetches it again",
			"digest", e.digest, "cause", cause)
		s.unlink(e)
	}
}
