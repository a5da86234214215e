package upstream

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/oci"
)

const maxSuspects = 256

// Origin is an upstream, as the mirror itself or one of its clients sees it.
type Origin struct {
	*upstream
	client      Credential // if set, it is used in place of the mirror's own login
	prefetching bool       // its downloads are a [Prefetch]'s
}

// As returns the origin as a client with those credentials sees it. It never falls back to another login.
func (o *Origin) As(c Credential) *Origin { return &Origin{upstream: o.upstream, client: c} }

// Label is the configured name that allows this origin. There are few of
// them, so it can label metrics.
func (o *Origin) Label() string { return o.label }

// upstream is a registry as image names know it: a name, and the policy for it.
// Its endpoints are the addresses at which it can be asked.
type upstream struct {
	set   *Set
	name  string
	label string
	log   *slog.Logger

	credentialsFor []string      // the repositories that the mirror's own logins are for; empty means all
	bandwidth      *rate.Limiter // nil for no limit
	downloadTurns  *semaphore.Weighted

	noPrefetch bool
	// admittingPrefetch is held while the endpoints are asked for room, until it has been taken at each.
	admittingPrefetch sync.Mutex

	endpoints []*endpoint
	// home is the endpoint that is the registry itself, and not a mirror of it.
	home *endpoint
	// suspects has the endpoints that last sent wrong bytes for a blob.
	suspects *lru.Cache[oci.Digest, []*endpoint]
}

func (s *Set) newOrigin(name string, t template) (*Origin, error) {
	u := &upstream{
		set:            s,
		name:           name,
		label:          t.Name,
		log:            s.config.Log.With("upstream", name),
		credentialsFor: t.CredentialsFor,
		suspects:       bounded.NewLRU[oci.Digest, []*endpoint](maxSuspects),
		downloadTurns:  semaphore.NewWeighted(int64(max(1, t.maxRequests()/4))),
		noPrefetch:     t.Prefetch != nil && !*t.Prefetch || t.maxRequests() < minRequestsForPrefetch,
	}
	if perSecond, _ := t.bandwidth(); perSecond > 0 { // It has been validated.
		u.bandwidth = rate.NewLimiter(rate.Limit(perSecond), int(max(16<<10, perSecond/50)))
	}

	addresses, err := t.addresses(name)
	if err != nil {
		return nil, err
	}
	home := homeAmong(addresses, name)
	for i, at := range addresses {
		u.endpoints = append(u.endpoints, newEndpoint(u, at, t.endpoints[i], t, i == home))
	}
	u.home = u.endpoints[home]
	return &Origin{upstream: u}, nil
}

// homeAmong finds the address of the registry that name stands for. If none is at that name, it is the last.
func homeAmong(addresses []address, name string) int {
	i := slices.IndexFunc(addresses, func(at address) bool { return oci.CanonicalHost(at.api.Host) == name })
	if i < 0 {
		return len(addresses) - 1
	}
	return i
}

// sources lists the places to ask for a repository's content, in order. A client's credentials
// are for the registry itself. No mirror of it may see them, or decide that they are valid.
func (o *Origin) sources(repo oci.Repo) (sources []source) {
	if o.client != anonymous {
		return []source{o.homeSource(repo)}
	}
	for _, e := range o.endpoints {
		sources = append(sources, source{endpoint: e, repo: repo.Name})
	}
	return sources
}

func (o *Origin) homeSource(repo oci.Repo) source {
	return source{endpoint: o.home, repo: repo.Name, client: o.client}
}

// QueueDownload waits for a turn to start a download that no client waits for.
// Those are kept to a quarter of the origin's limit.
func (o *Origin) QueueDownload(ctx context.Context) (done func(), err error) {
	if o.downloadTurns.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	return func() { o.downloadTurns.Release(1) }, nil
}

func (u *upstream) closeIdle() {
	for _, e := range u.endpoints {
		e.network.CloseIdle()
	}
}
