package access

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

const (
	maxGrants = 10_000
	// outageTimeout is how long a client that is within its grace waits for the upstream.
	outageTimeout = 2 * time.Second
)

// Config holds the dependencies and settings of Grants.
type Config struct {
	Upstreams *upstream.Set
	Store     *storage.Store
	// TTL is how long an upstream's approval is trusted. Grace is how long it counts while the upstream cannot be asked.
	TTL, Grace time.Duration
	// Redis, if set, shares the saved grants between replicas, which have the same Secret.
	Redis  *shared.Redis
	Secret func() []byte
	Log    *slog.Logger
	// HashRounds lets tests make the hash of saved grants cheap. Leave it 0 otherwise:
	// grants that were saved with another number are not found.
	HashRounds int
}

// Grants remembers which credentials the upstreams have accepted for which repositories.
type Grants struct {
	config  Config
	owner   *flight.Owner
	saved   *savedGrants
	recent  *lru.Cache[reader, time.Time] // when each was last accepted
	revoked *lru.Cache[reader, bool]      // overrules a saved grant that is still waiting to be removed
	private *lru.Cache[oci.Repo, bool]
	proofs  flight.Group[proof, struct{}]
}

// reader is a credential at one repository.
type reader struct {
	repo       oci.Repo
	credential upstream.Fingerprint
}

// Subject is what a request asks for. The upstream's approval of that very request is
// the proof of access, since no other request is answered alike by all registries.
type Subject struct {
	Ref    oci.Reference // with neither tag nor digest for a tag list
	IsBlob bool
}

type proof struct {
	Subject
	credential upstream.Fingerprint
}

// NewGrants reads the saved grants. Close it before the store.
func NewGrants(c Config) (g *Grants, err error) {
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	c.HashRounds = cmp.Or(c.HashRounds, hashRounds)
	g = &Grants{config: c, owner: flight.NewOwner()}
	g.recent = bounded.NewLRU[reader, time.Time](maxGrants)
	g.revoked = bounded.NewLRU[reader, bool](maxGrants)
	g.saved, err = loadGrants(c)
	if err != nil {
		return nil, err
	}
	return g, g.loadPrivate()
}

// Close waits for grants that are being saved.
func (g *Grants) Close() { g.owner.Close() }

// Accept records that the upstream has just let c read a manifest of repo.
func (g *Grants) Accept(ctx context.Context, repo oci.Repo, c upstream.Credential) {
	g.recent.Add(reader{repo, c.Fingerprint()}, time.Now())
	g.revoked.Remove(reader{repo, c.Fingerprint()})
	// Saving is slow, and a revocation may overtake it.
	g.saved.add(ctx, repo, c)
	if g.revoked.Contains(reader{repo, c.Fingerprint()}) {
		g.saved.remove(ctx, repo, c)
	}
}

func (g *Grants) revoke(ctx context.Context, repo oci.Repo, c upstream.Credential) {
	if g.recent.Remove(reader{repo, c.Fingerprint()}) || g.saved.anyFor(ctx, repo) {
		g.revoked.Add(reader{repo, c.Fingerprint()}, true)
		g.owner.Go(ctx, func(ctx context.Context) { g.saved.remove(ctx, repo, c) })
	}
}

func (g *Grants) age(repo oci.Repo, c upstream.Credential) (time.Duration, bool) {
	accepted, ok := g.recent.Get(reader{repo, c.Fingerprint()})
	return time.Since(accepted), ok
}

// Screen refuses credentials that the upstream refuses for repo. Passing it grants nothing.
func (g *Grants) Screen(ctx context.Context, repo oci.Repo, c upstream.Credential) error {
	origin, err := g.config.Upstreams.OriginOf(repo)
	if err != nil {
		return err
	}
	if age, ok := g.age(repo, c); ok && age < g.config.TTL {
		return nil
	}

	asking, cancel := context.WithTimeout(ctx, outageTimeout)
	defer cancel()
	err = origin.As(c).Ping(asking, repo)
	if rejects(err) {
		g.revoke(ctx, repo, c)
		return err
	}
	return nil
}

func rejects(err error) bool {
	return oci.KindOf(err) == oci.Denied || oci.KindOf(err) == oci.LoginRejected
}

// Authorize returns nil if c may read the subject. ctx should have a deadline.
func (g *Grants) Authorize(ctx context.Context, s Subject, c upstream.Credential) error {
	repo := s.Ref.Repo
	age, known := g.age(repo, c)
	if known && age < g.config.TTL {
		return nil
	}

	call := g.proofs.Join(ctx, g.owner, proof{s, c.Fingerprint()}, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, g.prove(retry.ForClient(ctx), s, c)
	})
	soon, cancel := context.WithTimeout(ctx, outageTimeout)
	defer cancel()
	_, err := call.Wait(soon)
	if err == nil || rejects(err) || oci.Refused(err) {
		return err
	}
	if g.inGrace(ctx, repo, c) {
		return nil
	}
	_, err = call.Wait(ctx)
	return err
}

func (g *Grants) inGrace(ctx context.Context, repo oci.Repo, c upstream.Credential) bool {
	if g.revoked.Contains(reader{repo, c.Fingerprint()}) {
		g.revoke(ctx, repo, c) // The first removal may have lost its turn.
		return false
	}
	age, known := g.age(repo, c)
	// With replicas memory is not enough, since another may have seen a revocation since.
	knownHere := known && age < g.config.Grace && g.config.Redis == nil
	return knownHere || g.saved.has(ctx, repo, c)
}

func (g *Grants) prove(ctx context.Context, s Subject, c upstream.Credential) error {
	repo := s.Ref.Repo
	origin, err := g.config.Upstreams.OriginOf(repo)
	if err != nil {
		return err
	}
	origin = origin.As(c)
	origin.ForgetToken(repo)

	switch {
	case s.IsBlob:
		// Some registries give any repository any blob, so this speaks for the one blob only.
		_, err = origin.StatBlob(ctx, repo, s.Ref.Digest)
		if err == nil {
			return nil
		}
	case s.Ref.Target() == "":
		// Some registries let more people list than pull, so this speaks for the list only.
		_, err = origin.Tags(ctx, repo)
		return err
	default:
		var d oci.Digest
		d, err = origin.Resolve(ctx, s.Ref)
		if err == nil && d == "" {
			_, err = origin.Manifest(ctx, s.Ref)
		}
	}

	// A 404 can mean deleted, or hidden from this client. Being shown the tags settles it.
	if oci.KindOf(err) == oci.NotFound {
		if _, listErr := origin.Tags(ctx, repo); listErr == nil {
			err = nil
		} else if !rejects(listErr) && !oci.Refused(listErr) {
			return err
		}
	}

	if err == nil {
		g.Accept(ctx, repo, c)
	} else if rejects(err) || oci.Refused(err) {
		g.revoke(ctx, repo, c)
	}
	return err
}
