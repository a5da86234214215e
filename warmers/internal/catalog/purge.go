package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/lists"
)

// ErrPinned is the error for purging an image that a list declares.
var ErrPinned = errors.New("a warm list pins it")

// Purge removes a tag, or a digest with all its tags, and whatever no other image
// needs, from every replica and the object store. It returns the bytes freed on the replicas' disks.
func (c *Catalog) Purge(ctx context.Context, ref oci.Reference) (int64, error) {
	objectStoreDown := c.Fleet != nil && c.Fleet.ObjectStore() != nil && !c.Pins.ObjectStoreUp()
	if c.Replicas.CatchUp(ctx) != nil || objectStoreDown {
		return 0, oci.Errorf(oci.Overloaded, "nothing can be purged while Redis or the object store cannot be reached")
	}
	c.recallManifests(ctx, ref)
	freed, err := c.PurgeHere(ctx, ref)
	if err != nil && oci.KindOf(err) != oci.NotFound {
		return freed, err
	}
	freedElsewhere, foundElsewhere := c.Replicas.Purge(ctx, ref)
	if foundElsewhere {
		err = nil
	}
	return freed + freedElsewhere, err
}

// recallManifests brings in those of an image that only the object store may have, since they name its parts.
func (c *Catalog) recallManifests(ctx context.Context, ref oci.Reference) {
	repo, err := c.Mirror.Repo(ref.Repo)
	if err != nil {
		return
	}
	manifest, _ := repo.RecallManifest(ctx, ref.Digest)
	links, _ := manifest.Links() // One that is opaque, or nowhere, has none.
	for _, child := range links.Manifests {
		repo.RecallManifest(ctx, child.Digest)
	}
}

// PurgeHere is Purge for this replica's disk and the object store.
func (c *Catalog) PurgeHere(ctx context.Context, ref oci.Reference) (freed int64, err error) {
	g := c.readGraph(ctx)
	var purged, kept []oci.Reference
	for _, image := range g.images {
		if isNamedBy(image, ref) {
			purged = append(purged, image)
		} else {
			kept = append(kept, image)
		}
	}
	if len(purged) == 0 {
		return 0, oci.Errorf(oci.NotFound, "%s is not an image in the cache", ref)
	}
	if err := c.unpin(ref); err != nil {
		return 0, err
	}
	for _, image := range purged {
		c.forgetTag(ctx, image)
	}
	freed, err = c.release(ctx, g.partsOf(purged...), g.partsOf(kept...))
	c.Pins.NoteChange()
	return freed, errors.Join(err, c.Store.Sync())
}

func isNamedBy(image, asked oci.Reference) bool {
	if asked.Digest == "" {
		return image.Repo == asked.Repo && image.Tag == asked.Tag
	}
	return image.Repo == asked.Repo && image.Digest == asked.Digest
}

// unpin ends the grace period of an image that is being purged. It refuses if a list still declares the image.
func (c *Catalog) unpin(image oci.Reference) error {
	keepsImage := func(reference string, pin storage.Pin) bool {
		if image.Digest == "" {
			return slices.ContainsFunc(pin.Tags, func(tag storage.PinnedTag) bool {
				return tag.Repo == image.Repo && tag.Tag == image.Tag
			})
		}
		if !slices.Contains(pin.Digests, image.Digest) {
			return false
		}
		declared, _ := oci.ParseReference(reference) // It has a pin, so it is well-formed.
		return declared.Repo == image.Repo
	}
	for _, list := range c.Lists.Lists() {
		for reference, pin := range c.Pins.OfList(list) {
			if keepsImage(reference, pin) {
				return fmt.Errorf("%w: take %s off the list %q first", ErrPinned, reference, lists.FullName(list.Key))
			}
		}
	}
	c.Pins.UnpinExpiring(keepsImage)
	return nil
}

func (c *Catalog) forgetTag(ctx context.Context, image oci.Reference) {
	c.Store.SetTag(storage.TagName{Repo: image.Repo, Tag: image.Tag}, "")
	c.Store.SetTag(storage.TagName{Repo: image.Repo, Tag: image.Tag, Private: true}, "")
	c.Moves.Unpin(image.Repo, image.Tag)
	if c.Fleet != nil {
		c.Fleet.ForgetTag(ctx, image.Repo, image.Tag)
	}
}

// release ends the holdings of those parts that no other image needs.
func (c *Catalog) release(ctx context.Context, parts, needed map[oci.Reference]bool) (freed int64, err error) {
	neededAnywhere := map[oci.Digest]bool{}
	for part := range needed {
		neededAnywhere[part.Digest] = true
	}
	for part := range parts {
		// Another repository may count on bytes that it has no holding of yet.
		item, _ := c.Store.Peek(part.Digest)
		if needed[part] || neededAnywhere[part.Digest] && item.Holders <= 1 {
			continue
		}
		freed += c.Store.Release(part.Repo, part.Digest)
		if err == nil && c.Pins.ObjectStoreUp() && !c.Store.Pinned(part.Digest) {
			err = c.Fleet.ReleaseObject(ctx, part.Repo, part.Digest)
		}
	}
	return freed, err
}
