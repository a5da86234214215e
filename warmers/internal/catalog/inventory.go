package catalog

import (
	"context"
	"time"

	"github.com/larder/larder/registry/oci"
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
	onDefaultPlatforms := preflight.NewChecker(c.Mirror.Inventory(), preflight.Options{Platforms: c.DefaultPlatforms()})
	onOwnPlatforms := preflight.NewChecker(c.Mirror.Inventory(), preflight.Options{})

	images := []CachedImage{}
	for _, ref := range g.images {
		if ref.Tag != "" && !oci.ValidTag(ref.Tag) {
			continue // A list of referrers is not an image.
		}
		top, _ := c.Store.Peek(ref.Digest)
		image := CachedImage{Reference: nameOf(ref), Digest: ref.Digest, LastUse: top.LastUse, Pinned: pinned[ref.Digest]}
		image.Whole = onDefaultPlatforms.Walk(ctx, ref).Failure == nil || onOwnPlatforms.Walk(ctx, ref).Failure == nil
		for part := range g.partsOf(ref) {
			item, _ := c.Store.Peek(part.Digest)
			image.Size += item.Size
		}
		images = append(images, image)
	}
	return images
}

// nameOf names an image by its tag, if it has one.
func nameOf(ref oci.Reference) string {
	if ref.Tag != "" {
		ref.Digest = ""
	}
	return ref.String()
}
