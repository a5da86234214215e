package mirror

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

const (
	maxAwaitedManifests = 4096
	maxTagsOfAManifest  = 16
	// maxPinnedParts is far above any real image's.
	maxPinnedParts = 16 << 10
)

// digestToServe records what the upstream has said of a tag. It returns that digest, unless the move is held back.
func (r Repo) digestToServe(ctx context.Context, tag string, d oci.Digest, asked time.Time) oci.Digest {
	tracker, name := r.mirror.moves, r.TagName(tag)
	if tracker == nil {
		return d
	}
	earlier := func() oci.Digest {
		record := r.mirror.store.Tag(name)
		if record == (storage.Tag{}) && tracker.Delays(name) {
			ctx, cancel := context.WithTimeout(ctx, staleAfter)
			defer cancel()
			record = r.mirror.fleet.RecallTag(ctx, name)
		}
		return cmp.Or(record.Latest, record.Whole)
	}
	return tracker.Observe(ctx, moves.Sighting{Tag: name, Digest: d, Asked: asked, Earlier: earlier})
}

// manifestToServe is digestToServe for a client's pull. It also keeps what a delayed tag serves in the cache.
func (r Repo) manifestToServe(ctx context.Context, tag string, m oci.Manifest, asked time.Time) (oci.Manifest, error) {
	if served := r.digestToServe(ctx, tag, m.Digest, asked); served != m.Digest {
		var err error
		m, err = r.fetchManifest(ctx, served)
		if err != nil {
			return m, fmt.Errorf("tag %q is kept at %s by tag-delay, until its move is accepted: %w", tag, served, err)
		}
	}
	if tracker := r.mirror.moves; tracker != nil && tracker.Delays(r.TagName(tag)) {
		r.pinServed(servedTag{tag: tag, root: m.Digest})
	}
	return m, nil
}

// servedTag is a delayed tag, and the digest that it serves.
type servedTag struct {
	tag  string
	root oci.Digest
}

// pinServed pins all that the cached manifests of an image name. The pin grows when another of them arrives.
func (r Repo) pinServed(s servedTag) {
	parts := []oci.Digest{s.root}
	for manifests := []oci.Digest{s.root}; len(manifests) > 0 && len(parts) < maxPinnedParts; manifests = manifests[1:] {
		m, cached := r.heldManifest(manifests[0])
		if !cached {
			r.mirror.awaited.add(r.key(manifests[0]), s)
			continue
		}
		links, _ := m.Links() // An opaque manifest has none.
		for _, child := range links.Manifests {
			manifests = append(manifests, child.Digest)
			parts = append(parts, child.Digest)
		}
		for _, blob := range links.Blobs() {
			parts = append(parts, blob.Digest)
		}
	}
	r.mirror.moves.Pin(r.TagName(s.tag), s.root, parts)
}

// growPins is for a manifest that has just arrived.
func (r Repo) growPins(d oci.Digest) {
	for _, s := range r.mirror.awaited.take(r.key(d)) {
		r.pinServed(s)
	}
}

// awaitedManifests has, for each manifest that is not cached yet, the delayed tags that lead to it.
type awaitedManifests struct {
	mu   sync.Mutex
	tags *lru.Cache[contentKey, []servedTag]
}

func newAwaitedManifests() *awaitedManifests {
	return &awaitedManifests{tags: bounded.NewLRU[contentKey, []servedTag](maxAwaitedManifests)}
}

func (a *awaitedManifests) add(manifest contentKey, s servedTag) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if tags, _ := a.tags.Get(manifest); !slices.Contains(tags, s) {
		a.tags.Add(manifest, bounded.Append(tags, s, maxTagsOfAManifest))
	}
}

func (a *awaitedManifests) take(manifest contentKey) []servedTag {
	a.mu.Lock()
	defer a.mu.Unlock()
	tags, _ := a.tags.Peek(manifest)
	a.tags.Remove(manifest)
	return tags
}
