package catalog

import (
	"context"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/preflight"
)

// CachedImage is an image of which the mirror holds at least the top manifest.
type CachedImage struct {
	Reference string     `json:"reference"`
	Digest    oci.Digest `json:"digest"`
	Size      int64      `json:"size"` // of what is held, shared layers included
	LastUse   time.Time  `json:"lastUse"`
	// Whole is set if it would pull with the upstream off, on the server's platforms or on all of its own.
	Whole  bool `json:"whole"`
	Pinned bool `json:"pinned"`
}

// Images lists what the cache holds.
func (c *Catalog) Images(ctx context.Context) []CachedImage {
	g := c.readGraph(ctx)
	pinned := c.Pins.Digests()
	describer := c.newDescriber()

	images := []CachedImage{}
	for _, ref := range g.images {
		if isImage(ref) {
			image := describer.describe(ctx, g, ref)
			image.Pinned = pinned[ref.Digest]
			images = append(images, image)
		}
	}
	return images
}

// isImage is false for a list of referrers, which is stored under a reserved tag.
func isImage(ref oci.Reference) bool { return ref.Tag == "" || oci.ValidTag(ref.Tag) }

// describer walks cached images, and looks only once at what they share.
type describer struct {
	store                              *storage.Store
	onDefaultPlatforms, onOwnPlatforms *preflight.Checker
}

func (c *Catalog) newDescriber() describer {
	return describer{
		store:              c.Store,
		onDefaultPlatforms: preflight.NewChecker(c.Mirror.Inventory(), preflight.Options{Platforms: c.DefaultPlatforms()}),
		onOwnPlatforms:     preflight.NewChecker(c.Mirror.Inventory(), preflight.Options{}),
	}
}

// describe leaves Pinned to its caller.
func (d describer) describe(ctx context.Context, g graph, ref oci.Reference) CachedImage {
	top, _ := d.store.Peek(ref.Digest)
	image := CachedImage{Reference: nameOf(ref), Digest: ref.Digest, LastUse: top.LastUse}
	image.Whole = d.onDefaultPlatforms.Walk(ctx, ref).Failure == nil || d.isComplete(ctx, ref)
	for part := range g.partsOf(ref) {
		item, _ := d.store.Peek(part.Digest)
		image.Size += item.Size
	}
	return image
}

// isComplete reports whether all of an image's own platforms are cached.
func (d describer) isComplete(ctx context.Context, ref oci.Reference) bool {
	return d.onOwnPlatforms.Walk(ctx, ref).Failure == nil
}

// nameOf names an image by its tag, if it has one.
func nameOf(ref oci.Reference) string {
	if ref.Tag != "" {
		ref.Digest = ""
	}
	return ref.String()
}
