// Package preflight walks an image from its tag down to its last layer, and
// names the link that is broken.
package preflight

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
)

const (
	// Limits for each host, so that one slow registry holds up no other.
	requestsPerHost = 32
	imagesPerHost   = 24
	maxHosts        = 32
)

// Source is where a walk gets its answers. Errors are of type [oci.Error].
type Source interface {
	// Resolve returns a manifest's digest, or "" if only Manifest can tell.
	Resolve(ctx context.Context, ref oci.Reference) (oci.Digest, error)
	// Manifest returns a verified manifest.
	Manifest(ctx context.Context, ref oci.Reference) (oci.Manifest, error)
	// StatBlob returns a blob's size, which is negative if it is not known.
	StatBlob(ctx context.Context, repo oci.Repo, d oci.Digest) (int64, error)
	ReadBlob(ctx context.Context, repo oci.Repo, d oci.Digest) (io.ReadCloser, error)
	Tags(ctx context.Context, repo oci.Repo) ([]string, error)
}

// Options say what a pullable image is.
type Options struct {
	// Platforms must all be there. If it is empty, all that there are must be complete.
	Platforms []oci.Platform
	// AnyPlatform makes one of them enough, and the lack of the others a warning.
	AnyPlatform bool
	// Deep downloads and hashes layers, in place of asking for their size.
	Deep bool
	// Verifier, if set, has [Checker.Check] verify signatures.
	Verifier Verifier
}

// Checker is one run over some images. It asks for each digest once in each
// repository and remembers the answer, so a later run needs a new Checker.
type Checker struct {
	source  Source
	options Options

	slots     memo[string, chan struct{}]
	manifests memo[oci.Reference, oci.Manifest]
	resolved  memo[oci.Reference, oci.Digest]
	blobs     memo[oci.Reference, blobFacts]
	tags      memo[oci.Repo, []string]
}

// NewChecker returns a checker that has asked nothing yet.
func NewChecker(source Source, options Options) *Checker {
	return &Checker{source: source, options: options}
}

// memo computes each key's value once. Its zero value is ready for use.
type memo[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]*memoValue[V]
}

type memoValue[V any] struct {
	done  chan struct{}
	value V
	err   error
}

func (m *memo[K, V]) get(key K, compute func() (V, error)) (V, error) {
	v, isNew := m.entry(key)
	if isNew {
		v.err = background.Catch(func() (err error) {
			v.value, err = compute()
			return err
		})
		close(v.done)
	}
	// Unlike a wait for a lock, this lets virtual time pass.
	<-v.done
	return v.value, v.err
}

func (m *memo[K, V]) entry(key K) (v *memoValue[V], isNew bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if known := m.values[key]; known != nil {
		return known, false
	}
	if m.values == nil {
		m.values = map[K]*memoValue[V]{}
	}
	v = &memoValue[V]{done: make(chan struct{})}
	m.values[key] = v
	return v, true
}

// ask makes one call within the host's limit. A mirror that is busy with live
// pulls is waited for, since that says nothing about the image.
func ask[V any](ctx context.Context, c *Checker, repo oci.Repo, call func() (V, error)) (V, error) {
	slots, _ := c.slots.get(repo.Host, func() (chan struct{}, error) {
		return make(chan struct{}, requestsPerHost), nil
	})
	slots <- struct{}{}
	defer func() { <-slots }()
	for {
		// A call that has joined a live pull's has not waited as long as it should.
		value, err := retry.Do(ctx, call)
		if oci.KindOf(err) != oci.Overloaded || !pause.For(ctx, 100*time.Millisecond) {
			return value, err
		}
	}
}

// resolve asks by HEAD first, so that two tags of one image cost one GET of quota.
func (c *Checker) resolve(ctx context.Context, repo oci.Repo, tag string) (oci.Digest, error) {
	ref := oci.Reference{Repo: repo, Tag: tag}
	return c.resolved.get(ref, func() (oci.Digest, error) {
		d, err := ask(ctx, c, repo, func() (oci.Digest, error) { return c.source.Resolve(ctx, ref) })
		if err != nil || d != "" {
			return d, err
		}
		m, err := ask(ctx, c, repo, func() (oci.Manifest, error) { return c.source.Manifest(ctx, ref) })
		if err == nil {
			byDigest := oci.Reference{Repo: repo, Digest: m.Digest}
			_, _ = c.manifests.get(byDigest, func() (oci.Manifest, error) { return m, nil })
		}
		return m.Digest, err
	})
}

func (c *Checker) manifest(ctx context.Context, repo oci.Repo, d oci.Digest) (oci.Manifest, error) {
	ref := oci.Reference{Repo: repo, Digest: d}
	return c.manifests.get(ref, func() (oci.Manifest, error) {
		return ask(ctx, c, repo, func() (oci.Manifest, error) { return c.source.Manifest(ctx, ref) })
	})
}
