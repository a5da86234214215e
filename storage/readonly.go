package storage

import (
	"errors"
	"os"
	"syscall"

	"github.com/larder/larder/registry/oci"
)

// ErrReadOnly is the cause of every change that is refused because the data folder cannot be written.
// The store logs that once, so callers need not.
var ErrReadOnly = errors.New("the volume is read-only")

func errReadOnly() error { return oci.Errorf(oci.NoSpace, "%w", ErrReadOnly) }

// ReadOnly reports whether the store was opened read-only. Such a store serves what it holds and saves nothing.
// [Usage.ReadOnly] also covers a volume that has become read-only since.
func (s *Store) ReadOnly() bool { return s.openedReadOnly }

// isReadOnly reports whether a write failed because nothing can be written.
func isReadOnly(err error) bool {
	return errors.Is(err, syscall.EROFS) || errors.Is(err, ErrReadOnly)
}

// setReadOnly records that the volume has become read-only, or writable again, and logs the change.
func (s *Store) setReadOnly(readOnly bool) {
	s.mu.Lock()
	changed := s.usage.ReadOnly != readOnly
	s.usage.ReadOnly = readOnly
	s.mu.Unlock()

	switch {
	case changed && readOnly:
		s.log.Warn("the volume is read-only: serving what is cached, and passing other pulls through uncached")
	case changed:
		s.log.Info("the volume can be written again")
	}
}

// checkWritableAgain tries a write, since a file system that has met an error may refuse writes
// although it is not mounted read-only. A store that was opened read-only stays so.
func (s *Store) checkWritableAgain() {
	if s.openedReadOnly || !s.Usage().ReadOnly {
		return
	}
	probe, err := os.CreateTemp(s.folder.partial(), "")
	if err == nil {
		err = errors.Join(s.disk.WriteAt(probe, []byte{0}, 0), probe.Close(), os.Remove(probe.Name()))
	}
	if err == nil || isFull(err) {
		s.setReadOnly(false)
	}
}
