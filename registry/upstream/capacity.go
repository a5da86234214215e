package upstream

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/slots"
	"github.com/larder/larder/registry/upstream/internal/throughput"
)

const (
	// slotTimeout leaves time to tell a client that the cause is our own overload.
	slotTimeout    = 5 * time.Second
	minSlotTimeout = 500 * time.Millisecond
	// A queue is moving if blob bytes have come within movingWithin.
	movingWithin = 3 * time.Second
	// extrasPause leaves room for a request that extra connections have crowded out.
	extrasPause = 2 * time.Second
)

var errMadeRoom = oci.Errorf(oci.Overloaded, "the connection was given up for another download's")

// capacity limits an endpoint's concurrent requests. Blobs may take three quarters
// of them, so that long downloads cannot starve the tag lookups.
//
// A download has one main connection, and may get extra ones. Only the extra ones
// are limited by what the endpoint has been found to allow, and by what adds throughput.
type capacity struct {
	maxRequests   int
	all, blobs    *slots.Pool
	mains         atomic.Int64 // the slots for blobs that main connections hold
	lastBlobBytes atomic.Int64 // when some last came, in Unix nanoseconds
	allowance     allowance
	link          throughput.Link

	mu           sync.Mutex
	extras       map[*extra]struct{}
	prefetches   map[*Prefetch]struct{}
	lastOptional time.Time // when one of those last ended
	pausedUntil  time.Time // for extras
	// Prefetches wait until noPrefetchUntil. For allowanceLife after prefetchRefused, they go one at a time.
	noPrefetchUntil, prefetchRefused time.Time
}

// extra is an extra connection that is open.
type extra struct{ interrupt context.CancelCauseFunc }

func newCapacity(maxRequests int) *capacity {
	return &capacity{
		maxRequests: maxRequests,
		extras:      map[*extra]struct{}{},
		prefetches:  map[*Prefetch]struct{}{},
		all:         slots.NewPool(maxRequests),
		blobs:       slots.NewPool(maxRequests * 3 / 4),
	}
}

// take waits for a request's turn at an endpoint that usually takes latency to answer.
func (c *capacity) take(ctx context.Context, r request, latency time.Duration) (release func(), err error) {
	// Our own queue is no reason to lose a download that is under way.
	if r.role == opening || r.role.isOptional() {
		timeout := slotTimeout
		if r.bulk {
			// A download that cannot have its answer in time does better to be queued.
			timeout = max(minSlotTimeout, slotTimeout-latency)
		}
		var cancel context.CancelFunc
		overloaded := oci.Errorf(oci.Overloaded,
			"no slot came free under this upstream's max-requests of %d, of which blobs may take three quarters",
			c.maxRequests)
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, overloaded)
		defer cancel()
	}

	if !r.bulk {
		return c.all.Take(ctx, r.repo)
	}

	releaseBlob, err := c.blobs.Take(ctx, r.repo)
	if err != nil {
		return nil, err
	}
	releaseAny, err := c.all.Take(ctx, r.repo)
	if err != nil {
		releaseBlob()
		return nil, err
	}
	var mains int64
	if r.role != extraRange {
		mains = 1
	}
	c.mains.Add(mains)
	return sync.OnceFunc(func() {
		c.mains.Add(-mains)
		releaseAny()
		releaseBlob()
	}), nil
}

// splits reports whether it may be worth fetching a blob in ranges.
func (c *capacity) splits() bool {
	return c.allowance.takesRanges() && c.allowance.connections() > 1 && c.link.Advice().Connections > 1
}

// extraRequest says why a download wants an extra connection.
type extraRequest struct {
	urgent bool // a client waits for it
	// continuesMain is set if it is to go on where the main connection is about to end. Even a full link has room for that.
	continuesMain bool
}

// tryExtra gives a download an extra connection, if main connections are left enough room. Half of
// them are kept for downloads that a client waits for. The connection must end with the returned context.
func (c *capacity) tryExtra(ctx context.Context, wanted extraRequest) (_ context.Context, giveBack func(), ok bool) {
	most := c.maxRequests * 3 / 8
	if !wanted.urgent {
		most /= 2
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	open := c.open()
	full := len(c.extras) >= most || open > c.maxRequests/2 || open >= c.allowance.connections()
	helps := wanted.continuesMain || c.linkTakesMoreThan(open)
	if full || !helps || !c.allowance.takesRanges() || time.Now().Before(c.pausedUntil) {
		return nil, nil, false
	}

	ctx, interrupt := context.WithCancelCause(ctx)
	granted := &extra{interrupt: interrupt}
	c.extras[granted] = struct{}{}
	return ctx, func() {
		interrupt(nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.extras, granted)
		c.lastOptional = time.Now()
	}, true
}

// open counts the connections for blobs. An extra one that has only just been granted has
// no slot yet, nor has a main one between two ranges. The caller holds c.mu.
func (c *capacity) open() int { return max(1, int(c.mains.Load())) + len(c.extras) }

func (c *capacity) linkTakesMoreThan(open int) bool {
	return open-c.link.Idle() < c.link.Advice().Connections
}

// wouldAdd reports whether an idle main connection would add throughput if it went back to work.
func (c *capacity) wouldAdd() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.linkTakesMoreThan(int(c.mains.Load()) + len(c.extras))
}

// queueMoves reports whether the slots for blobs are worth waiting for: bytes are
// coming, or some requests are still to be answered. Otherwise all have stalled.
func (c *capacity) queueMoves() bool {
	sinceBytes := time.Since(time.Unix(0, c.lastBlobBytes.Load()))
	return sinceBytes < movingWithin || c.blobs.Used() > c.allowance.responses()
}

// hadOptional reports whether any extra connection or prefetch has been open since the given time.
func (c *capacity) hadOptional(since time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.extras) > 0 || len(c.prefetches) > 0 || !c.lastOptional.Before(since)
}

// endExtras ends all extra connections. Their downloads go on without them.
func (c *capacity) endExtras() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pausedUntil = time.Now().Add(extrasPause)
	for granted := range c.extras {
		granted.interrupt(errMadeRoom)
	}
}
