// Package mirror makes the cache's decisions: hit or miss, which download to
// share, and how fresh a tag must be.
package mirror

import (
	"cmp"
	"log/slog"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

// Outcome says where an answer came from. Its value is used as a metric label.
type Outcome string

// The outcomes of a successful lookup.
const (
	Hit   Outcome = "hit"
	Miss  Outcome = "miss"
	Stale Outcome = "stale" // from the cache, although the upstream did not confirm it
)

// Config holds the dependencies and settings of a Mirror.
type Config struct {
	Store     *storage.Store
	Upstreams *upstream.Set
	// Fleet is nil for a mirror with no replicas and no object store.
	Fleet Fleet
	// Moves, if set, keeps the history of tags, and may hold their moves back.
	Moves  *moves.Tracker
	TagTTL time.Duration
	// PrefetchLimit is the most bytes of one image that are fetched before a client asks for them. 0 turns that off.
	PrefetchLimit int64

	Log   *slog.Logger
	Meter metric.Meter
}

// Mirror is a pull-through cache. Downloads belong to it, not to its callers:
// ending a call's context detaches only that caller.
type Mirror struct {
	store     *storage.Store
	upstreams *upstream.Set
	fleet     Fleet
	hasFleet  bool           // false if fleet is the stand-in for none
	moves     *moves.Tracker // may be nil
	tagTTL    time.Duration
	log       *slog.Logger
	owner     *flight.Owner

	bodies    *lru.Cache[contentKey, *manifestBody]
	named     *lru.Cache[contentKey, int64] // what recent manifests point to, with its stated size
	tagChecks *lru.Cache[storage.TagName, tagCheck]
	tagLists  *lru.Cache[listKey, tagList]
	offers    *lru.Cache[contentKey, offer]
	slowUntil *lru.Cache[oci.Repo, time.Time]

	awaited         *awaitedManifests
	recentHosts     *recentHosts
	prefetcher      *prefetcher
	transfers       transfers
	sharedStreams   sharedStreams
	manifestFetches flight.Group[askedBy[contentKey], oci.Manifest]
	revalidations   flight.Group[askedBy[storage.TagName], oci.Manifest]
	recalls         flight.Group[storage.TagName, storage.Tag]
	listings        flight.Group[askedBy[listKey], []string]
	blobStats       flight.Group[askedBy[contentKey], int64]
	offerChecks     flight.Group[contentKey, bool]
	blobFinds       flight.Group[askedBy[contentKey], found]
}

type contentKey struct {
	repo   oci.Repo
	digest oci.Digest
	// private keeps what credentials have seen from those who have none.
	private bool
}

// askedBy keys a call to the upstream, so that one client's login cannot fail another's pull.
type askedBy[K comparable] struct {
	key K
	who upstream.Fingerprint
}

type listKey struct {
	repo    oci.Repo
	private bool
}

// New returns a mirror. Close it before its store and upstreams.
func New(c Config) *Mirror {
	hasFleet := c.Fleet != nil
	if !hasFleet {
		c.Fleet = alone{}
	}
	return &Mirror{
		fleet:     c.Fleet,
		hasFleet:  hasFleet,
		store:     c.Store,
		upstreams: c.Upstreams,
		moves:     c.Moves,
		tagTTL:    c.TagTTL,
		log:       cmp.Or(c.Log, slog.New(slog.DiscardHandler)),
		owner:     flight.NewOwner(),
		bodies:    bounded.NewLRU[contentKey, *manifestBody](maxBodies),
		named:     bounded.NewLRU[contentKey, int64](maxNamed),
		tagChecks: bounded.NewLRU[storage.TagName, tagCheck](maxTagChecks),
		tagLists:  bounded.NewLRU[listKey, tagList](maxTagLists),
		offers:    bounded.NewLRU[contentKey, offer](maxOffers),
		slowUntil: bounded.NewLRU[oci.Repo, time.Time](1024),

		awaited:     newAwaitedManifests(),
		recentHosts: newRecentHosts(),
		prefetcher:  newPrefetcher(c.PrefetchLimit, c.Meter),
	}
}

// Close abandons the downloads under way.
func (m *Mirror) Close() { m.owner.Close() }

// Repo is the mirror's view of one repository.
type Repo struct {
	mirror *Mirror
	origin *upstream.Origin
	name   oci.Repo

	private  bool
	who      upstream.Fingerprint
	answerBy time.Time // zero unless the caller has used up some of the time
	// prefetching is set if the blob that is being fetched has not been asked for.
	prefetching *prefetch
}

// As returns the repository as a client with those credentials sees it. What it
// fetches is private, and it reads all that the repository holds, so the caller
// must have authorized the client.
func (r Repo) As(c upstream.Credential) Repo {
	if c != (upstream.Credential{}) {
		r.origin = r.origin.As(c)
		r.private = true
		r.who = c.Fingerprint()
	}
	return r
}

// AnswerBy returns the repository with a deadline for every answer.
func (r Repo) AnswerBy(deadline time.Time) Repo {
	r.answerBy = deadline
	return r
}

// TagName is the name under which the store keeps a tag for this view of the repository.
func (r Repo) TagName(tag string) storage.TagName {
	return storage.TagName{Repo: r.name, Tag: tag, Private: r.private}
}

// Repo returns a repository, or an error of kind [oci.NotMirrored], or one that wraps [upstream.ErrRule].
func (m *Mirror) Repo(name oci.Repo) (Repo, error) {
	origin, err := m.upstreams.OriginOf(name)
	return Repo{mirror: m, origin: origin, name: name}, err
}

// Names reports whether host is an upstream by name, not by wildcard.
func (m *Mirror) Names(host string) bool { return m.upstreams.Named(host) }

// Upstream is the configured name of the repository's upstream, fit to label metrics.
func (r Repo) Upstream() string { return r.origin.Label() }

func (r Repo) key(d oci.Digest) contentKey {
	return contentKey{repo: r.name, digest: d, private: r.private}
}

// holding is how this repository holds what it fetches. mediaType is empty for a blob.
func (r Repo) holding(mediaType string) storage.Holding {
	return storage.Holding{Repo: r.name, MediaType: mediaType, Open: !r.private}
}

// mayRead reports whether a holding of this repository lets it serve the content.
func (r Repo) mayRead(h storage.Holding) bool { return h.Open || r.private }
