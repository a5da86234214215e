package storage

import (
	"errors"

	"github.com/larder/larder/registry/oci"
)

// ErrReadOnly is the cause of every change that is refused because the data folder cannot be written.
// The store logs that once, so callers need not.
var ErrReadOnly = errors.New("the volume is read-only")

func errReadOnly() error { return oci.Errorf(oci.NoSpace, "%w", ErrReadOnly) }

// ReadOnly reports whether the store was opened read-only. Such a store serves what it holds and saves nothing.
// [Usage.ReadOnly] also covers a volume that has become read-only since.
func (s *Store) ReadOnly() bool { return s.openedReadOnly }
