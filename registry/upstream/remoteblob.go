package upstream

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder/larder/registry/oci"
)

// remoteBlob is what all the connections for one blob share.
type remoteBlob struct {
	digest   oci.Digest
	expected int64 // its size by a manifest's word, or UnknownSize
	relayed  bool
	from     *candidate

	mu    sync.Mutex
	watch watch
	// limited is set once a request after the first has met a rate limit. Fewer requests then do better.
	limited bool
}

// candidate is a source of a blob, with what is known of it there.
type candidate struct {
	source
	signed atomic.Pointer[url.URL]
	// refusal is the last 429 to a continuation. The endpoint's own holds do not apply to those.
	refusal atomic.Pointer[oci.Error]
}

func (o *Origin) newRemoteBlob(repo oci.Repo, d oci.Digest, expected int64) *remoteBlob {
	return &remoteBlob{digest: d, expected: expected, from: &candidate{source: o.source(repo)}}
}

// connect completes r, which says only what is wanted, and sends it.
func (b *remoteBlob) connect(ctx context.Context, r blobRequest) (*connection, error) {
	conn, err := b.connectTo(ctx, b.from, r)
	return conn, b.from.noteFailure(ctx, err)
}

func (b *remoteBlob) connectTo(ctx context.Context, c *candidate, r blobRequest) (*connection, error) {
	if refusal := c.refusal.Load(); refusal != nil && time.Now().Before(refusal.RetryAt) {
		return nil, refusal
	}
	role, known := r.role, r.size
	r.request = c.newRequest(http.MethodGet, "blobs", string(b.digest))
	r.role, r.signed = role, &c.signed
	r.bulk, r.relayed = !b.relayed, b.relayed
	r.watch = b.currentWatch()
	if known == UnknownSize {
		r.size = b.expected
	}
	conn, err := r.connect(ctx)
	if limit, ok := errors.AsType[*oci.Error](err); ok && limit.Kind == oci.RateLimited && role == continuation {
		c.refusal.Store(limit)
		b.noteLimit(err)
	}
	// Not every registry refuses one connection too many with a 429.
	if status := statusOf(err); role == extraRange && status != 0 && status != http.StatusTooManyRequests {
		c.endpoint.capacity.lower(c.endpoint.capacity.blobs.Used() + 1)
	}
	if err != nil {
		return nil, err
	}
	if known != UnknownSize && conn.size != UnknownSize && conn.size != known {
		conn.close()
		return nil, oci.Errorf(oci.Corrupt, "%s gives %d bytes as the size of a blob of %d", c.endpoint.api.Host, conn.size, known)
	}
	if role == extraRange && conn.whole {
		conn.close()
		return nil, oci.Errorf(oci.Unreachable, "%w: %s ignored it", errBadRange, c.endpoint.api.Host)
	}
	return conn, nil
}

func (b *remoteBlob) currentWatch() watch {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.watch
}

func (b *remoteBlob) noteLimit(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limited = b.limited || !errors.Is(err, errCrowdedOut)
}

func (b *remoteBlob) wasLimited() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.limited
}

// preferred is the endpoint that the next connection will be tried on.
func (b *remoteBlob) preferred() *endpoint { return b.from.endpoint }

// noteBreak records a connection that has ended too soon.
func (b *remoteBlob) noteBreak(ctx context.Context, conn *connection, cause error) {
	if ctx.Err() != nil {
		return
	}
	_ = conn.source.noteFailure(ctx, cause)
	conn.source.endpoint.log.Warn("a download's connection was given up; the download goes on if it can",
		"repo", conn.source.repo, "digest", b.digest, "at", conn.ahead.start, "cause", cause)
	b.mu.Lock()
	defer b.mu.Unlock()
	if errors.Is(cause, errTooSlow) {
		b.watch.slowBefore = max(b.watch.slowBefore, conn.watch.slowBefore+1)
	}
}
