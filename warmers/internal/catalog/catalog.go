// Package catalog works on the cache image by image: it lists, purges, exports and imports them.
package catalog

import (
	"cmp"
	"context"
	"slices"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/pinning"
	"github.com/larder/larder/warmers/internal/replica"
)

// Catalog holds the dependencies of its methods.
type Catalog struct {
	Mirror   *mirror.Mirror
	Store    *storage.Store
	Lists    *lists.Store
	Pins     *pinning.Pins
	Replicas replica.Set
	Moves    *moves.Tracker
	// Fleet is nil with no replicas and no object store.
	Fleet *peers.Fleet
	// DefaultPlatforms gives those that an image needs to count as complete. Empty means all of its own.
	DefaultPlatforms func() []oci.Platform
}

// graph is the stored manifests and what they name.
type graph struct {
	// links has each manifest under its repository and digest, with no tag.
	links map[oci.Reference][]oci.Digest
	// images are each tag, and each manifest that nothing else leads to. All have a digest.
	images []oci.Reference
}

func (c *Catalog) readGraph(ctx context.Context) graph {
	g := graph{links: map[oci.Reference][]oci.Digest{}}
	reached := map[oci.Reference]bool{}
	for _, ref := range c.Store.Manifests() {
		c.readLinks(ctx, g, ref)
		for _, d := range g.links[ref] {
			reached[oci.Reference{Repo: ref.Repo, Digest: d}] = true
		}
	}
	for name, d := range c.Store.Tags() {
		ref := oci.Reference{Repo: name.Repo, Digest: d}
		if _, stored := g.links[ref]; stored {
			reached[ref] = true
			g.images = append(g.images, oci.Reference{Repo: name.Repo, Tag: name.Tag, Digest: d})
		}
	}
	for ref := range g.links {
		if !reached[ref] {
			g.images = append(g.images, ref)
		}
	}
	slices.SortFunc(g.images, func(a, b oci.Reference) int { return cmp.Compare(a.String(), b.String()) })
	return g
}

// readLinks adds one manifest to a graph, unless it is not cached. It returns what the manifest names.
func (c *Catalog) readLinks(ctx context.Context, g graph, ref oci.Reference) oci.Links {
	manifest, err := c.Mirror.Inventory().Manifest(ctx, ref)
	if err != nil {
		return oci.Links{}
	}
	links, _ := manifest.Links() // An opaque manifest has none.
	g.links[ref] = nil
	for _, link := range append(links.Blobs(), links.Manifests...) {
		g.links[ref] = append(g.links[ref], link.Digest)
	}
	return links
}

// partsOf returns the top manifests of some images, and all that is below them.
func (g graph) partsOf(images ...oci.Reference) map[oci.Reference]bool {
	parts := map[oci.Reference]bool{}
	for _, image := range images {
		g.addParts(oci.Reference{Repo: image.Repo, Digest: image.Digest}, parts)
	}
	return parts
}

func (g graph) addParts(part oci.Reference, parts map[oci.Reference]bool) {
	if parts[part] {
		return
	}
	parts[part] = true
	for _, d := range g.links[part] {
		g.addParts(oci.Reference{Repo: part.Repo, Digest: d}, parts)
	}
}
