package catalog

import (
	"context"
	"encoding/json"
	"io"
	"slices"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/pinning"
)

// maxConfigSize bounds what is read to learn an image's platform.
const maxConfigSize = 8 << 20

// Image is all that the cache knows of one image.
type Image struct {
	CachedImage
	// Name has both the tag, if there is one, and the digest.
	Name      oci.Reference `json:"-"`
	Platforms []Platform    `json:"platforms"`
	// Private is set if it goes only to clients with credentials.
	Private bool              `json:"private,omitempty"`
	Pins    []pinning.Purpose `json:"pins"`
	// TagConfirmed is when the upstream last answered for the tag, if it has since the start.
	TagConfirmed time.Time `json:"tagConfirmed,omitzero"`
}

// Platform is one that an image is built for.
type Platform struct {
	Name string `json:"name"`
	// Complete is set if its manifest, config and layers are all cached.
	Complete bool `json:"complete"`
}

func (c *Catalog) image(ctx context.Context, describer describer, ref oci.Reference) Image {
	g := graph{links: map[oci.Reference][]oci.Digest{}}
	links := c.readTree(ctx, g, oci.Reference{Repo: ref.Repo, Digest: ref.Digest})
	holding, _ := c.Store.PeekHolding(ref.Repo, ref.Digest, storage.AsManifest)
	image := Image{CachedImage: describer.describe(ctx, g, ref), Name: ref, Platforms: []Platform{}, Private: !holding.Open}
	image.TagConfirmed = c.Mirror.TagConfirmed(storage.TagName{Repo: ref.Repo, Tag: ref.Tag, Private: image.Private})

	if links.Config != nil {
		if platform := c.platformOf(ctx, ref.Repo, links.Config.Digest); platform.Real() {
			image.Platforms = append(image.Platforms, Platform{Name: platform.String(), Complete: image.Whole})
		}
	}
	for _, entry := range links.Manifests {
		if entry.Platform == nil {
			continue
		}
		if platform := oci.PlatformOf(*entry.Platform); platform.Real() {
			complete := describer.isComplete(ctx, oci.Reference{Repo: ref.Repo, Digest: entry.Digest})
			image.Platforms = append(image.Platforms, Platform{Name: platform.String(), Complete: complete})
		}
	}
	return image
}

// readTree adds a manifest to a graph, with the cached ones below it. It returns what the manifest names.
func (c *Catalog) readTree(ctx context.Context, g graph, ref oci.Reference) oci.Links {
	links := c.readLinks(ctx, g, ref)
	for _, entry := range links.Manifests {
		child := oci.Reference{Repo: ref.Repo, Digest: entry.Digest}
		if _, seen := g.links[child]; !seen {
			c.readTree(ctx, g, child)
		}
	}
	return links
}

// platformOf gives the zero Platform for a config that is not cached, or is not an image's.
func (c *Catalog) platformOf(ctx context.Context, repo oci.Repo, config oci.Digest) oci.Platform {
	body, err := c.Mirror.Inventory().ReadBlob(ctx, repo, config)
	if err != nil {
		return oci.Platform{}
	}
	defer body.Close() //nolint:errcheck // Only read.
	var platform v1.Platform
	_ = json.NewDecoder(io.LimitReader(body, maxConfigSize)).Decode(&platform) // An artifact's config can be anything.
	return oci.PlatformOf(platform)
}

// addPins looks through all the pins once, for all the images of a page.
func (c *Catalog) addPins(repositories ...Repository) {
	roots := map[oci.Digest]bool{}
	for _, r := range repositories {
		for _, image := range r.Images {
			roots[image.Digest] = true
		}
	}
	purposes := c.Pins.Purposes(roots)

	for _, r := range repositories {
		for i := range r.Images {
			image := &r.Images[i]
			image.Pins = inRepository(purposes[image.Digest], image.Name.Repo)
			image.Pinned = len(image.Pins) > 0
			if pin := c.Moves.PinOf(image.Name.Repo, image.Name.Tag); pin.Root == image.Digest {
				image.Pins = slices.Insert(image.Pins, 0, pinning.Purpose{Reason: pinning.ForTagDelay, Until: pin.Until})
				image.Pinned = true
			}
		}
	}
}

// inRepository leaves out the pins that other repositories have on the same bytes, unless there are no others.
func inRepository(purposes []pinning.Purpose, repo oci.Repo) []pinning.Purpose {
	own := []pinning.Purpose{}
	for _, purpose := range purposes {
		listed, _ := oci.ParseReference(purpose.Reference) // It has a pin, so it is well-formed.
		if listed.Repo == repo {
			own = append(own, purpose)
		}
	}
	if len(own) == 0 {
		return append(own, purposes...)
	}
	return own
}
