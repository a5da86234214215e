// Package checks runs preflight's walk against the mirror, for images that may need credentials.
package checks

import (
	"context"
	"slices"

	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers/preflight"
)

// Service makes checkers, and tells what the cache holds.
type Service struct {
	Mirror    *mirror.Mirror
	Upstreams *upstream.Set
	// ServesPrivate is set if nodes can pull private images from the mirror. Otherwise none is stored.
	ServesPrivate bool
	// Verifier is nil without a policy for signatures.
	Verifier preflight.Verifier
}

// NewChecker returns a checker that asks the upstreams, and caches the manifests that it sees.
func (s Service) NewChecker(options preflight.Options, keyring upstream.Keyring) *Checker {
	options.Verifier = s.Verifier
	return newChecker(options, keyring, func(logins upstream.Logins) preflight.Source {
		if logins != nil && !s.ServesPrivate {
			return s.uncached(logins)
		}
		return s.Mirror.As(logins).Confirmed()
	})
}

// NewDryChecker returns a checker that caches nothing.
func (s Service) NewDryChecker(options preflight.Options, keyring upstream.Keyring) *Checker {
	options.Verifier = s.Verifier
	return newChecker(options, keyring, s.uncached)
}

func (s Service) uncached(logins upstream.Logins) preflight.Source {
	return upstream.Direct{Set: s.Upstreams, Logins: logins}
}

// NodeLogins lists the ways in which a node may pull from the cache: with no login, and with each of the keyring's.
func (s Service) NodeLogins(keyring upstream.Keyring, repo oci.Repo) []upstream.Logins {
	all := []upstream.Logins{nil}
	if s.ServesPrivate {
		all = append(all, keyring.For(repo)...)
	}
	return all
}

// Holds reports whether an image would pull with its upstream off, with no login or with the keyring.
func (s Service) Holds(ctx context.Context, ref oci.Reference, options preflight.Options, keyring upstream.Keyring) bool {
	if _, err := s.Mirror.Repo(ref.Repo); err != nil {
		return false // What is cached is not served.
	}
	return slices.ContainsFunc(s.NodeLogins(keyring, ref.Repo), func(logins upstream.Logins) bool {
		cache := s.Mirror.As(logins).Held()
		return preflight.NewChecker(cache, options).Walk(ctx, ref).Failure == nil
	})
}
