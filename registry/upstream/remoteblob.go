package upstream

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder/larder/registry/oci"
)

// maxSourcesPerEndpoint bounds a search in an outage, since a base layer is in hundreds of repositories.
const maxSourcesPerEndpoint = 3

// remoteBlob holds the state that all the connections for one blob share, above all its sources.
type remoteBlob struct {
	digest   oci.Digest
	expected int64 // its size according to a manifest, or UnknownSize
	relayed  bool
	// corruptBefore is set if the last download of it had the wrong bytes.
	corruptBefore bool

	mu             sync.Mutex
	candidates     []*candidate // the preferred one first
	slowReconnects int
}

// candidate is a source of a blob, with what is known of it there.
type candidate struct {
	source
	signed atomic.Pointer[url.URL]
	used   atomic.Bool
	// refusal is the last 429 to a continuation. The endpoint's own back-offs do not apply to those.
	refusal atomic.Pointer[oci.Error]
	// avoidRanges is set once ranges have failed, or a continuation has met a rate limit. Fewer requests then do better.
	avoidRanges atomic.Bool
}

// standingRefusal returns the last 429 to a continuation for as long as it is being waited out.
func (c *candidate) standingRefusal() *oci.Error {
	if refusal := c.refusal.Load(); refusal != nil && time.Now().Before(refusal.RetryAt) {
		return refusal
	}
	return nil
}

func (o *Origin) newRemoteBlob(repo oci.Repo, d oci.Digest, expected int64) *remoteBlob {
	b := &remoteBlob{digest: d, expected: expected}
	b.add(o.sources(repo))
	var suspects []*endpoint
	suspects, b.corruptBefore = o.suspects.Get(d)
	for _, c := range slices.Clone(b.candidates) {
		if slices.Contains(suspects, c.endpoint) {
			b.demote(c)
		}
	}
	return b
}

// add reports whether the blob can now be fetched from at least one of the sources.
func (b *remoteBlob) add(sources []source) (added bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range sources {
		var atEndpoint int
		for _, c := range b.candidates {
			if c.endpoint == s.endpoint {
				atEndpoint++
			}
		}
		if slices.ContainsFunc(b.candidates, s.is) {
			added = true
		} else if atEndpoint < maxSourcesPerEndpoint {
			b.candidates = append(b.candidates, &candidate{source: s})
			added = true
		}
	}
	return added
}

func (s source) is(c *candidate) bool { return c.source == s }

func (b *remoteBlob) all() []*candidate {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.candidates)
}

func (b *remoteBlob) sources() (sources []source) {
	for _, c := range b.all() {
		sources = append(sources, c.source)
	}
	return sources
}

func (b *remoteBlob) candidate(s source) *candidate {
	all := b.all()
	return all[slices.IndexFunc(all, s.is)]
}

// preferred is where the next connection will be tried first.
func (b *remoteBlob) preferred() *candidate { return b.all()[0] }

func (b *remoteBlob) prefer(c *candidate) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.candidates = slices.Insert(slices.DeleteFunc(b.candidates, c.is), 0, c)
}

func (b *remoteBlob) demote(c *candidate) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.candidates = append(slices.DeleteFunc(b.candidates, c.is), c)
}

// connect completes r, which says only what is wanted, and sends it to each source in turn.
func (b *remoteBlob) connect(ctx context.Context, r blobRequest) (*connection, error) {
	find := search[*connection]{
		sources: b.sources,
		ask: func(ctx context.Context, s source) (*connection, error) {
			return b.connectTo(ctx, b.candidate(s), r)
		},
		abandon:  (*connection).close,
		underWay: r.role == continuation,
	}
	// Only the main connection chooses the source.
	if r.role == extraRange {
		return find.askOne(ctx, b.preferred().source)
	}
	conn, err := find.run(ctx)
	if err == nil {
		chosen := b.candidate(conn.source)
		chosen.used.Store(true)
		b.prefer(chosen)
	}
	return conn, err
}

func (b *remoteBlob) connectTo(ctx context.Context, c *candidate, r blobRequest) (*connection, error) {
	if refusal := c.standingRefusal(); refusal != nil {
		return nil, refusal
	}

	role := r.role
	knownSize := r.size
	r.request = c.newRequest(http.MethodGet, "blobs", string(b.digest))
	r.role = role
	r.signed = &c.signed
	r.bulk = !b.relayed
	r.relayed = b.relayed
	r.watch = b.watch()
	r.watch.extra = role == extraRange
	if knownSize == UnknownSize {
		r.size = b.expected
	}

	served := c.endpoint.capacity.allowance.responses()
	conn, err := r.connect(ctx)
	if err != nil {
		c.noteConnectFailure(role, served, err)
		return nil, err
	}

	if conn.rangeIgnored {
		c.avoidRanges.Store(true)
	}
	host := c.endpoint.api.Host
	switch {
	case knownSize != UnknownSize && conn.size != UnknownSize && conn.size != knownSize:
		err = oci.Errorf(oci.Corrupt, "%s gives %d bytes as the size of a blob of %d", host, conn.size, knownSize)
	case role == extraRange && conn.rangeIgnored:
		err = oci.Errorf(oci.Unreachable, "%w: %s ignored it", errBadRange, host)
		c.endpoint.capacity.allowance.noteRefusedRange()
	default:
		return conn, nil
	}
	conn.close()
	return nil, err
}

// noteConnectFailure adjusts the limits after a failed request. served is how many responses were open beside it.
func (c *candidate) noteConnectFailure(r role, served int, err error) {
	rateLimited := oci.KindOf(err) == oci.RateLimited
	// Not every registry refuses one connection too many with a 429. A client's limits are its own.
	refusedPrefetch := r == prefetching && (rateLimited || statusOf(err) == http.StatusServiceUnavailable)
	tooMany := refusedPrefetch || r == extraRange && statusOf(err) != 0 || r == continuation && rateLimited
	if refusedPrefetch {
		c.endpoint.capacity.noteRefusedPrefetch(oci.RetryAt(err))
	}
	if tooMany && c.client == anonymous {
		c.endpoint.capacity.allowance.noteRefusedConnection(served)
	}
	if failure, ok := errors.AsType[*oci.Error](err); ok && r == continuation && rateLimited {
		c.refusal.Store(failure)
		if !errors.Is(err, errCrowdedOut) {
			c.avoidRanges.Store(true)
		}
	}
}

func (b *remoteBlob) watch() watch {
	b.mu.Lock()
	defer b.mu.Unlock()
	return watch{slowReconnects: b.slowReconnects, hasAlternative: func() bool { return len(b.all()) > 1 }}
}

// noteBreak records a connection that has ended too soon. One that was only cut, after
// bringing some bytes, is worth another try before the other sources.
func (b *remoteBlob) noteBreak(ctx context.Context, conn *connection, cause error, fruitless bool) {
	if ctx.Err() != nil {
		return
	}
	_ = conn.source.noteFailure(ctx, cause)
	conn.source.endpoint.log.Warn("a download's connection was given up; the download goes on if it can",
		"repo", conn.source.repo, "digest", b.digest, "at", conn.ahead.start, "cause", cause)

	tooSlow := errors.Is(cause, errTooSlow)
	if fruitless || tooSlow || oci.KindOf(cause) == oci.Timeout {
		b.demote(b.candidate(conn.source))
	}
	if tooSlow {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.slowReconnects = max(b.slowReconnects, conn.watch.slowReconnects+1)
	}
}

// distrust puts the endpoints that sent the blob last in line for its next download.
func (b *remoteBlob) distrust() {
	used := map[*upstream][]*endpoint{}
	for _, c := range b.all() {
		if c.used.Load() {
			c.endpoint.log.Warn("a blob that came from here, in whole or in part, has the wrong digest",
				"digest", b.digest)
			used[c.endpoint.upstream] = append(used[c.endpoint.upstream], c.endpoint)
		}
	}
	for u, endpoints := range used {
		u.suspects.Add(b.digest, endpoints)
	}
}
