package storage

import (
	"io"
	"os"
	"sync"

	"github.com/larder/larder/registry/oci"
)

// View reads content through the one descriptor that all its views share, so
// that thousands of clients of a blob do not take thousands of open files.
type View struct {
	// Size is the length of committed content. For a fill it is [UnknownSize]; see [Fill.Await].
	Size int64

	file    *os.File
	release func()
	closed  sync.Once
}

// Section reads the bytes from start up to end. It works until the view is closed.
func (v *View) Section(start, end int64) *io.SectionReader {
	return io.NewSectionReader(v.file, start, end-start)
}

// Close lets the content be evicted again.
func (v *View) Close() { v.closed.Do(v.release) }

// View is like [Store.Read], but opens the file only if no other view has.
func (s *Store) View(d oci.Digest) (*View, error) {
	e, err := s.enter(d)
	if err != nil {
		return nil, err
	}
	file, err := s.sharedFile(e)
	if err != nil {
		s.leaveUnread(e, err)
		return nil, err
	}
	return &View{Size: e.Size, file: file, release: func() { s.leave(e) }}, nil
}

// sharedFile returns the descriptor of an entry that the caller has entered. The last reader to leave closes it.
func (s *Store) sharedFile(e *entry) (*os.File, error) {
	path := s.folder.blob(e.digest)
	if file := e.shared.Load(); file != nil {
		// The file may have been deleted or cut short since it was opened.
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		return file, checkSize(info, e.Size)
	}

	file, err := openSized(path, e.Size)
	if err != nil {
		return nil, err
	}
	if !e.shared.CompareAndSwap(nil, file) {
		_ = file.Close() // Another view was quicker.
	}
	return e.shared.Load(), nil
}

// View is like [Fill.Follow], but opens no file.
func (f *Fill) View() (*View, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.checkUnderWay(); err != nil {
		return nil, err
	}
	f.addFollower()
	return &View{Size: UnknownSize, file: f.file, release: f.removeFollower}, nil
}
