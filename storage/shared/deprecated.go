package shared

import (
	"context"
	"log/slog"
)

// NewBucket checks the URL of an object store.
//
// Deprecated: Use [NewObjectStore].
func NewBucket(ctx context.Context, rawURL string, log *slog.Logger) (*ObjectStore, error) {
	return NewObjectStore(ctx, rawURL, log)
}

// Trouble says why the object store is not in use.
//
// Deprecated: Use [ObjectStore.Err].
func (s *ObjectStore) Trouble() error { return s.Err() }
