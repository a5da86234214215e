package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
)

var (
	// errPrefetchFailed marks a failure that a client's own request might not have met.
	errPrefetchFailed = errors.New("prefetching failed")
	errAnotherRepo    = errors.New("another repository is prefetching the blob")
)

// prefetcher fetches the rest of an image once a client has asked for one of its layers.
type prefetcher struct {
	limit  int64 // 0 if it is off
	images *recentImages
	blobs  metric.Int64Counter
	// clientsAsking counts the clients that wait for an upstream's answer about a blob.
	clientsAsking atomic.Int64

	mu      sync.Mutex
	planned map[contentKey]bool
	running map[oci.Digest]*prefetch
}

// prefetch is the download of one blob that nobody has asked for yet.
type prefetch struct {
	permit *upstream.Prefetch
	size   int64 // as the manifest states it
	// needed is set once somebody has asked for the blob. It then gives way to no other download.
	needed atomic.Bool
}

func newPrefetcher(limit int64, meter metric.Meter) *prefetcher {
	if meter == nil {
		meter = noop.Meter{}
	}
	// Only a malformed name is an error, and the counter works even then.
	blobs, _ := meter.Int64Counter("larder_prefetches",
		metric.WithDescription("Blobs that were prefetched or left out, by result."))
	return &prefetcher{
		limit:   limit,
		images:  newRecentImages(),
		blobs:   blobs,
		planned: map[contentKey]bool{},
		running: map[oci.Digest]*prefetch{},
	}
}

func (r Repo) prefetches() bool { return r.mirror.prefetcher.limit > 0 && r.origin.Prefetches() }

// NoteRead records that a client has read a manifest, and so may go on to pull it.
func (r Repo) NoteRead(m oci.Manifest) {
	if r.prefetches() {
		r.mirror.prefetcher.images.noteRead(r, m)
	}
}

// PrefetchRestOfImage is for when a client asks for all of a blob. If that is a layer
// of an image that is being pulled, the rest of the image is fetched in the background.
func (r Repo) PrefetchRestOfImage(ctx context.Context, d oci.Digest) {
	if !r.prefetches() {
		return
	}
	images := r.mirror.prefetcher.images.candidates(r.key(d))
	if len(images) == 0 {
		return
	}
	r.answerBy = time.Time{}
	r.mirror.owner.Go(ctx, func(ctx context.Context) {
		blobs := r.plan(ctx, commonBlobs(images), d)
		defer r.mirror.prefetcher.unplan(r, blobs)
		r.prefetchAll(retry.Never(ctx), blobs)
	})
}

func (r Repo) countPrefetch(ctx context.Context, result string) {
	r.mirror.prefetcher.blobs.Add(ctx, 1,
		metric.WithAttributes(attribute.String("upstream", r.Upstream()), attribute.String("result", result)))
}

func (r Repo) reportNotPrefetched(ctx context.Context, blob link, cause error) {
	r.countPrefetch(ctx, string(oci.KindOf(cause)))
	r.mirror.log.Info("a blob was not prefetched", "repo", r.name, "digest", blob.digest, "cause", cause)
}

// prefetch brings one blob into the store.
func (r Repo) prefetch(ctx context.Context, blob link, permit *upstream.Prefetch) error {
	defer permit.Release()
	p := r.mirror.prefetcher
	r.origin = permit.Origin()
	r.prefetching = &prefetch{permit: permit, size: blob.size}

	p.mu.Lock()
	_, byAnotherRepo := p.running[blob.digest]
	if !byAnotherRepo {
		p.running[blob.digest] = r.prefetching
	}
	p.mu.Unlock()
	if byAnotherRepo {
		return errAnotherRepo
	}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.running, blob.digest)
	}()
	return r.fetch(ctx, blob.digest, func(int64) {})
}

// noteNeeded records that somebody has asked for a blob, which may be being prefetched.
func (p *prefetcher) noteNeeded(d oci.Digest) {
	p.mu.Lock()
	running := p.running[d]
	p.mu.Unlock()
	if running != nil {
		running.needed.Store(true)
		running.permit.Release()
	}
}

// isNeeded reports whether anybody has asked for the blob that is being fetched.
func (r Repo) isNeeded() bool { return r.prefetching == nil || r.prefetching.needed.Load() }

// bind returns a context that ends if the prefetch has to. p may be nil.
func (p *prefetch) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	if p == nil {
		return ctx, func() {}
	}
	return p.permit.Bind(ctx)
}

// checkSize keeps a manifest that understates a size from getting around the limit. p may be nil.
func (p *prefetch) checkSize(size int64) error {
	if p == nil || size <= p.size || p.needed.Load() {
		return nil
	}
	return oci.Errorf(oci.NoSpace, "the blob has more than the %d bytes that its manifest states", p.size)
}

// asPrefetchResult marks the results of a prefetch's find that a client must not take for its own.
func asPrefetchResult(at found, err error) (found, error) {
	err = cmp.Or(err, at.uncached)
	if kind := oci.KindOf(err); err == nil || kind == oci.NotFound || kind == oci.Timeout {
		return at, err
	}
	return found{}, fmt.Errorf("%w: %w", errPrefetchFailed, err)
}
