package shared

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/larder/larder/registry/oci"
)

// readTimeout is how long opening an object, or one read of it, may take.
const readTimeout = 3 * time.Second

// Read opens an object from an offset on. Its bytes are not verified. A read that fails or
// stalls takes the object store down. The failure of another call does not end this one.
func (s *ObjectStore) Read(ctx context.Context, d oci.Digest, offset int64) (io.ReadCloser, error) {
	reading, cancel := context.WithCancelCause(ctx)
	b := &body{health: &s.health, caller: ctx, cancel: cancel}
	b.stall = time.AfterFunc(readTimeout, func() { cancel(timeoutError(readTimeout)) })

	var err error
	b.source, err = s.driver.Open(reading, dataOf(d), offset)
	b.endWait(err)
	if err != nil {
		cancel(err)
		return nil, err
	}
	return b, nil
}

// body is an object that is being read. Only time spent waiting for the object store counts as a stall.
type body struct {
	source io.ReadCloser
	health *health
	caller context.Context
	cancel context.CancelCauseFunc
	stall  *time.Timer
}

func (b *body) Read(p []byte) (int, error) {
	b.stall.Reset(readTimeout)
	n, err := b.source.Read(p)
	b.endWait(err)
	return n, err
}

// endWait stops the stall timer, and records a failure that is the object store's.
func (b *body) endWait(err error) {
	b.stall.Stop()
	if isStoreFailure(err) && !errors.Is(err, io.EOF) && b.caller.Err() == nil {
		b.health.fail(err)
	}
}

func (b *body) Close() error {
	defer b.cancel(nil)
	return b.source.Close()
}
