package checks

import (
	"context"
	"errors"
	"sync"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

// Checker is one run over images that may need credentials. It tries each
// without them first, so that what is public stays open to all clients.
type Checker struct {
	keyring upstream.Keyring
	options preflight.Options
	source  sourceFor

	mu      sync.Mutex
	byLogin map[login]*preflight.Checker
}

// sourceFor gives the source to ask under some logins.
type sourceFor func(upstream.Logins) preflight.Source

type login struct {
	host       string
	credential upstream.Credential
}

func newChecker(options preflight.Options, keyring upstream.Keyring, source sourceFor) *Checker {
	return &Checker{keyring: keyring, options: options, source: source, byLogin: map[login]*preflight.Checker{}}
}

// Check returns what was found, and the logins that it took, which are nil for a public image.
func (c *Checker) Check(
	ctx context.Context, declared imagelist.Image, ref oci.Reference,
) (found preflight.Image, used upstream.Logins) {
	found = c.as(nil, ref.Repo.Host).CheckDeclared(ctx, declared, ref)
	for _, logins := range c.keyring.For(ref.Repo) {
		if !mayBePrivate(found) {
			break
		}
		next := c.as(logins, ref.Repo.Host).Check(ctx, ref)
		// A refusal of one login says less than another's "no such image".
		refused := next.Failure != nil && next.Failure.Verdict == preflight.Denied
		if used == nil || !refused {
			found, used = next, logins
		}
	}
	return found, used
}

// Expand asks which tags a pattern stands for, with each login in turn if the repository may be private.
func (c *Checker) Expand(ctx context.Context, pattern imagelist.TagPattern) preflight.Expansion {
	ref, _ := oci.ParseReference(pattern.Repository) // The expansion has any error.
	found := c.as(nil, ref.Repo.Host).Expand(ctx, pattern)
	for _, logins := range c.keyring.For(ref.Repo) {
		if found.Listed || !mayBePrivate(preflight.Image{Failure: found.Failure}) {
			break
		}
		found = c.as(logins, ref.Repo.Host).Expand(ctx, pattern)
	}
	return found
}

// mayBePrivate counts a missing manifest too, since some registries hide a private image behind 404.
func mayBePrivate(found preflight.Image) bool {
	if found.Failure == nil || len(found.Manifests) > 0 || errors.Is(found.Failure, upstream.ErrRule) {
		return false
	}
	return found.Failure.Verdict == preflight.Denied || found.Failure.Verdict == preflight.ManifestUnknown
}

func (c *Checker) as(logins upstream.Logins, host string) *preflight.Checker {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := login{host, logins[host]}
	if c.byLogin[key] == nil {
		c.byLogin[key] = preflight.NewChecker(c.source(logins), c.options)
	}
	return c.byLogin[key]
}
