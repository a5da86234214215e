package upstream

import (
	"context"
	"errors"
	"time"

	"github.com/larder/larder/registry/oci"
)

const (
	// minPrefetchWindow is what may be prefetched at once from an endpoint whose link may be full.
	minPrefetchWindow = 4 << 20
	// With a max-requests below minRequestsForPrefetch, clients would have to queue behind a prefetch.
	minRequestsForPrefetch = 4
)

var errGaveWay = oci.Errorf(oci.RateLimited, "the prefetch was ended, since the upstream refused a request beside it")

// Prefetch is permission for one download that nobody has asked for yet.
// Until it is released, it is ended as soon as it may be what another request was refused for.
type Prefetch struct {
	origin *Origin
	// capacities has one for each endpoint, since any of them may be the one that has the blob.
	capacities []*capacity
	size       int64
	// oversize is set if it did not fit the window, and may run only because no client was waiting.
	oversize bool

	ctx context.Context
	end context.CancelCauseFunc
}

// Prefetches reports whether layers may be fetched from the origin before a client asks for them.
func (o *Origin) Prefetches() bool { return !o.noPrefetch && !o.set.config.Offline }

// TryPrefetch returns nil unless a blob of the given size can be fetched now at little cost to other
// downloads. With ignoreClients, a blob of any size can, one at a time.
func (o *Origin) TryPrefetch(repo oci.Repo, size int64, ignoreClients bool) *Prefetch {
	o.admittingPrefetch.Lock()
	defer o.admittingPrefetch.Unlock()

	p := &Prefetch{origin: &Origin{upstream: o.upstream, client: o.client, prefetching: true}, size: size}
	sources := o.sources(repo)
	for _, s := range sources {
		if !s.endpoint.capacity.hasRoomForPrefetch(ignoreClients) {
			return nil
		}
		p.capacities = append(p.capacities, s.endpoint.capacity)
	}

	first := sources[0].endpoint
	fits, hasOversize := first.capacity.fitsPrefetchWindow(size, first.health.usualLatency())
	if !fits && (!ignoreClients || hasOversize) {
		return nil
	}
	p.oversize = !fits
	p.ctx, p.end = context.WithCancelCause(context.Background())
	for _, c := range p.capacities {
		c.addPrefetch(p)
	}
	return p
}

// Origin is the origin to download from.
func (p *Prefetch) Origin() *Origin { return p.origin }

// Bind returns a context that ends if the prefetch has to.
func (p *Prefetch) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(p.ctx, func() {
		if cause := context.Cause(p.ctx); errors.Is(cause, errGaveWay) {
			cancel(cause)
		}
	})
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Release is for when the download has ended, or somebody has come to need it. It may be called more than once.
func (p *Prefetch) Release() {
	p.end(nil)
	for _, c := range p.capacities {
		c.removePrefetch(p)
	}
}

func (c *capacity) addPrefetch(p *Prefetch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.prefetches[p] = struct{}{}
}

func (c *capacity) removePrefetch(p *Prefetch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, open := c.prefetches[p]; open {
		delete(c.prefetches, p)
		c.lastOptional = time.Now()
	}
}

// fitsPrefetchWindow reports whether the link has room for so many more bytes, and whether an oversize prefetch runs.
func (c *capacity) fitsPrefetchWindow(size int64, latency time.Duration) (fits, hasOversize bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for other := range c.prefetches {
		if other.oversize {
			hasOversize = true
		} else {
			size += other.size
		}
	}
	return size <= c.prefetchWindow(latency) || c.link.Advice().Spare, hasOversize
}

// hasRoomForPrefetch leaves most of the endpoint's requests to clients.
func (c *capacity) hasRoomForPrefetch(ignoreClients bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A prefetch that has only just been admitted has no slot yet.
	mains := max(int(c.mains.Load()), len(c.prefetches))
	open := mains + len(c.extras)
	full := mains >= c.maxRequests*3/8 || len(c.prefetches) >= c.maxRequests/4 || open > c.maxRequests/2
	if full || open >= c.allowance.connections() || time.Now().Before(c.noPrefetchUntil) {
		return false
	}
	if time.Since(c.prefetchRefused) < allowanceLife {
		return ignoreClients && open == 0 && time.Since(c.lastOptional) >= extrasPause
	}
	return true
}

// prefetchWindow is the bytes that the link leaves unused while the three requests of a pull wait for their answers.
func (c *capacity) prefetchWindow(latency time.Duration) int64 {
	rate, known := c.link.ConnectionRate()
	if !known {
		return minPrefetchWindow
	}
	return max(minPrefetchWindow, int64(3*rate*latency.Seconds()))
}

// noteRefusedPrefetch makes prefetches wait until retryAt, which may be zero, and then go one at a time.
func (c *capacity) noteRefusedPrefetch(retryAt time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.prefetchRefused = time.Now()
	if retryAt.After(c.noPrefetchUntil) {
		c.noPrefetchUntil = retryAt
	}
}

// endPrefetches ends all prefetches, because a request that somebody waits for has been refused.
func (c *capacity) endPrefetches() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for p := range c.prefetches {
		c.prefetchRefused = time.Now()
		p.end(errGaveWay)
	}
}
