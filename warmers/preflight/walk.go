package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
)

// Limits on one image, far above any real one's.
const (
	maxIndexDepth = 4
	maxManifests  = 512
	maxLayers     = 4096
)

var imageConfigTypes = []string{v1.MediaTypeImageConfig, "application/vnd.docker.container.image.v1+json"}

// Image is what a walk found.
type Image struct {
	// Digest is that of the top manifest, if it is known.
	Digest oci.Digest
	// Manifests and Blobs are what a pull needs, each once. After a Failure they may be incomplete.
	Manifests, Blobs []Part
	Warnings         []string
	Failure          *Failure
}

// Parts lists the manifests and then the blobs.
func (i Image) Parts() []Part { return slices.Concat(i.Manifests, i.Blobs) }

// Part is a manifest or a blob.
type Part struct {
	Digest oci.Digest
	Size   int64
}

// walk is the state of one image's walk, whose branches run in parallel.
type walk struct {
	*Checker
	ctx  context.Context
	repo oci.Repo

	mu         sync.Mutex
	image      Image
	visited    int
	foreign    int
	unlabelled bool           // an index has an entry with no platform
	offered    []oci.Platform // all that the image has, wanted or not
}

// Walk checks one image, and gives no advice on a failure. It waits out short rate limits.
func (c *Checker) Walk(ctx context.Context, ref oci.Reference) Image {
	ctx = retry.Patiently(ctx)
	w := &walk{Checker: c, ctx: ctx, repo: ref.Repo, image: Image{Digest: ref.Digest}}
	if ref.Digest == "" {
		var err error
		w.image.Digest, err = c.resolve(ctx, ref.Repo, ref.Tag)
		if err != nil {
			return Image{Failure: Explain(err, fmt.Sprintf("tag %q", ref.Tag), ManifestUnknown)}
		}
	}
	w.image.Failure = w.manifest(oci.Descriptor{Digest: w.image.Digest, Size: -1}, "", 0)
	// An entry with no platform that could not be followed might have led to the wanted one.
	if w.image.Failure == nil || len(w.offered) > 0 && !w.unlabelled {
		w.image.Failure = worst(w.image.Failure, w.missingPlatforms())
	}
	if w.foreign > 0 {
		const warning = "%d foreign layers come from outside the registry, and are neither checked nor cached"
		w.image.Warnings = append(w.image.Warnings, fmt.Sprintf(warning, w.foreign))
	}
	for _, parts := range []*[]Part{&w.image.Manifests, &w.image.Blobs} {
		slices.SortFunc(*parts, func(a, b Part) int { return strings.Compare(string(a.Digest), string(b.Digest)) })
		*parts = slices.Compact(*parts)
	}
	return w.image
}

func (w *walk) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// manifest checks a manifest and all below it. where names its platform, if that is known.
func (w *walk) manifest(d oci.Descriptor, where string, depth int) *Failure {
	var visited int
	w.locked(func() {
		w.visited++
		visited = w.visited
	})
	if depth > maxIndexDepth || visited > maxManifests {
		return failuref(Unsupported,
			"the image has more than %d manifests, or %d levels of them", maxManifests, maxIndexDepth)
	}
	what := fmt.Sprintf("%smanifest %s", where, d.Digest)
	m, err := w.Checker.manifest(w.ctx, w.repo, d.Digest)
	if size := int64(len(m.Body)); err == nil && d.Size >= 0 && size != d.Size {
		err = wrongSize(size, d)
	}
	if err != nil {
		return Explain(err, what, ManifestUnknown)
	}
	if m.Schema1() {
		return failuref(Unsupported,
			"%s is in Docker's schema 1, which containerd 2 does not pull: push the image again", what)
	}
	links, err := m.Links()
	if err != nil {
		return Explain(err, what, ManifestUnknown)
	}
	if len(links.Layers)+len(links.Manifests) > maxLayers {
		return failuref(Unsupported, "%s has more than %d entries", what, maxLayers)
	}
	w.locked(func() { w.image.Manifests = append(w.image.Manifests, Part{m.Digest, int64(len(m.Body))}) })
	return inParallel(slices.Concat(w.children(links, where, depth), w.blobsOf(links, where)))
}

func inParallel(checks []func() *Failure) *Failure {
	failures := make([]*Failure, len(checks))
	var all background.Group
	for i, check := range checks {
		all.Go(func() {
			if !background.Run(func() { failures[i] = check() }) {
				failures[i] = Explain(background.ErrPanic, "checking it", Unreachable)
			}
		})
	}
	all.Wait()
	return worst(failures...)
}

func (w *walk) children(links oci.Links, where string, depth int) (checks []func() *Failure) {
	for _, child := range w.choose(links.Manifests) {
		where := where
		if p := platformOf(child); p.Real() {
			where = p.String() + ": "
		}
		checks = append(checks, func() *Failure {
			if !IsManifest(child) {
				_, failure := w.need(child, where+"blob", false)
				return failure
			}
			return w.manifest(child, where, depth+1)
		})
	}
	return checks
}

// IsManifest tells an index's entries apart: a build cache's index lists its blobs directly.
func IsManifest(entry oci.Descriptor) bool {
	kind := entry.MediaType
	return kind == "" || strings.Contains(kind, "manifest") || strings.Contains(kind, "index")
}

func (w *walk) blobsOf(links oci.Links, where string) (checks []func() *Failure) {
	if config := links.Config; config != nil {
		checks = append(checks, func() *Failure {
			facts, failure := w.need(*config, where+"the config", true)
			// An index's word on a platform is what runtimes go by.
			if where == "" && facts.platform.Real() && slices.Contains(imageConfigTypes, config.MediaType) {
				w.locked(func() { w.offered = append(w.offered, facts.platform) })
			}
			return failure
		})
	}
	for i, layer := range links.Layers {
		checks = append(checks, func() *Failure {
			_, failure := w.need(layer, fmt.Sprintf("%slayer %d of %d", where, i+1, len(links.Layers)), false)
			return failure
		})
	}
	return checks
}

func (w *walk) need(d oci.Descriptor, what string, isConfig bool) (blobFacts, *Failure) {
	if len(d.URLs) > 0 {
		w.locked(func() { w.foreign++ })
		return blobFacts{}, nil
	}
	facts, err := w.blob(w.ctx, w.repo, d, isConfig)
	if oci.KindOf(err) == oci.NotFound && len(d.Data) > 0 && d.Digest.Algorithm().FromBytes(d.Data) == d.Digest {
		return facts, nil // The manifest carries it.
	}
	w.locked(func() { w.image.Blobs = append(w.image.Blobs, Part{d.Digest, d.Size}) })
	return facts, Explain(err, fmt.Sprintf("%s (%s)", what, d.Digest), BlobMissing)
}
