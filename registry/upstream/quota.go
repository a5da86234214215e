package upstream

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/larder/larder/registry/oci"
)

const (
	// One part in quotaReserve of a stated quota is left to live pulls.
	quotaReserve = 4
	quotaRecheck = 10 * time.Minute
)

var errQuotaKept = errors.New("kept for live pulls")

// Quota is what Docker Hub last said of the manifest pulls that it allows.
type Quota struct {
	Limit     int `json:"limit"`
	Remaining int `json:"remaining"`

	seen time.Time
}

func quotaOf(header http.Header) *Quota {
	remaining, stated := quotaValue(header.Get("Ratelimit-Remaining"))
	if !stated {
		return nil
	}
	limit, _ := quotaValue(header.Get("Ratelimit-Limit"))
	return &Quota{Limit: limit, Remaining: remaining, seen: time.Now()}
}

// quotaValue reads the count from "76;w=21600".
func quotaValue(header string) (int, bool) {
	count, _, _ := strings.Cut(header, ";")
	n, err := strconv.Atoi(count)
	return n, err == nil
}

// Quota returns the last quota that one of the upstream's endpoints stated, or nil.
func (o *Origin) Quota() *Quota {
	for _, e := range o.endpoints {
		if quota := e.quota.current(); quota != nil {
			return quota
		}
	}
	return nil
}

// SparingManifest is Manifest for work that can wait: it fails as rate-limited
// rather than use the part of a quota that is left to live pulls.
func (o *Origin) SparingManifest(ctx context.Context, ref oci.Reference) (oci.Manifest, error) {
	return askInOrder(ctx, o, ref.Repo, func(ctx context.Context, s source) (oci.Manifest, error) {
		return s.sparingManifest(ctx, ref)
	})
}

func (s source) sparingManifest(ctx context.Context, ref oci.Reference) (oci.Manifest, error) {
	if s.client != anonymous { // A client's login has a quota of its own.
		return s.manifest(ctx, ref)
	}
	release, err := s.endpoint.quota.take(ctx, s.repo)
	if err != nil {
		return oci.Manifest{}, err
	}
	defer release()
	return s.manifest(ctx, ref)
}

// quotaTracker follows the quota of the mirror's own login at one endpoint,
// and counts the pulls of warming against it while they are in flight.
type quotaTracker struct {
	upstream string

	mu       sync.Mutex
	stated   *Quota // nil until a response states one; replaced, never modified
	inFlight int
	byRepo   map[string]int // inFlight, for each repository
	changed  chan struct{}  // closed and replaced when stated changes or a pull ends
}

func newQuotaTracker(upstream string) *quotaTracker {
	return &quotaTracker{upstream: upstream, byRepo: map[string]int{}, changed: make(chan struct{})}
}

func (t *quotaTracker) current() *Quota {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stated
}

// observe records the quota in a response. before is what current returned when the request was sent.
// If another response has come since, this one may be the older of the two, so it can only lower the count.
func (t *quotaTracker) observe(header http.Header, before *Quota) {
	quota := quotaOf(header)
	if quota == nil {
		return
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	overtaken := t.stated != before
	if overtaken && quota.Remaining > t.stated.Remaining {
		return
	}
	t.stated = quota
	t.notify()
}

// take counts one pull from repo until release is called. It fails once only the reserve is left.
// While the pulls in flight might use up the rest it waits, since only their responses tell whether they did.
func (t *quotaTracker) take(ctx context.Context, repo string) (release func(), err error) {
	for {
		changed, err := t.tryTake(repo)
		if err != nil {
			return nil, err
		}
		if changed == nil {
			return func() { t.release(repo) }, nil
		}

		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// tryTake counts the pull, refuses it, or returns a channel to wait on before the next try.
func (t *quotaTracker) tryTake(repo string) (changed <-chan struct{}, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stated != nil && time.Since(t.stated.seen) < quotaRecheck {
		spare := t.stated.Remaining - t.stated.Limit/quotaReserve
		if spare <= 0 {
			return nil, t.refusal()
		}
		// A repository gets at most half of the spare pulls at a time, so that its hung manifests leave some to others.
		if spare-t.inFlight <= t.byRepo[repo] {
			return t.changed, nil
		}
	}

	t.inFlight++
	t.byRepo[repo]++
	return nil, nil
}

// refusal explains that only the reserve is left. The caller holds t.mu.
func (t *quotaTracker) refusal() error {
	err := oci.Errorf(oci.RateLimited, "%s has %d of its %d pulls left, which are %w",
		t.upstream, t.stated.Remaining, t.stated.Limit, errQuotaKept)
	err.RetryAt = time.Now().Add(quotaRecheck)
	return err
}

func (t *quotaTracker) release(repo string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inFlight--
	t.byRepo[repo]--
	if t.byRepo[repo] == 0 {
		delete(t.byRepo, repo)
	}
	t.notify()
}

// notify wakes the callers that wait in take. The caller holds t.mu.
func (t *quotaTracker) notify() {
	close(t.changed)
	t.changed = make(chan struct{})
}
