package upstream

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/larder/larder/registry/oci"
)

// slotPatience leaves time to tell a client of our own overload, as such.
const slotPatience = 5 * time.Second

// slots limits an endpoint's concurrent requests. Blobs may take three quarters
// of them, so that long downloads cannot starve the tag lookups.
type slots struct {
	all, bulk          *semaphore.Weighted
	limit              int
	helpers, bulkInUse atomic.Int32
}

func newSlots(limit int) *slots {
	quarters := func(n int) *semaphore.Weighted { return semaphore.NewWeighted(int64(max(1, limit*n/4))) }
	return &slots{all: quarters(4), bulk: quarters(3), limit: limit}
}

func (s *slots) take(ctx context.Context, bulk bool) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, slotPatience,
		oci.Errorf(oci.Overloaded, "the limit of %d concurrent requests to this upstream is reached (max-requests)", s.limit))
	defer cancel()
	var weight int64
	if bulk {
		weight = 1
		if s.bulk.Acquire(ctx, weight) != nil {
			return nil, context.Cause(ctx)
		}
	}
	if s.all.Acquire(ctx, 1) != nil {
		s.bulk.Release(weight)
		return nil, context.Cause(ctx)
	}
	s.bulkInUse.Add(int32(weight))
	return sync.OnceFunc(func() {
		s.bulkInUse.Add(-int32(weight))
		s.all.Release(1)
		s.bulk.Release(weight)
	}), nil
}

// spare lends a download a further connection, if first connections are left
// enough room. Half of these are kept for downloads that a client waits for.
func (s *slots) spare(urgent bool) (release func(), ok bool) {
	most := s.limit * 3 / 8
	if !urgent {
		most /= 2
	}
	release = func() { s.helpers.Add(-1) }
	if int(s.helpers.Add(1)) > most || int(s.bulkInUse.Load()) > s.limit/2 {
		release()
		return nil, false
	}
	return release, true
}
