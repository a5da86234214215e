package mirror

import (
	"context"
	"io"
	"slices"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

// certain asks for content that the repository may have without asking its upstream.
func (r Repo) certain(d oci.Digest, role storage.Role) Want {
	named := r.mirror.named.Contains(r.key(d))
	return Want{Repo: r.name, Digest: d, Role: role, Accept: func(h storage.Holding) bool {
		return h.Role() == role && (h.Repo == r.name && r.mayRead(h) || named && h.Open)
	}}
}

// confirmable also accepts the blobs that the repository may have once its upstream confirms them.
func (r Repo) confirmable(d oci.Digest) Want {
	return Want{Repo: r.name, Digest: d, Role: storage.AsBlob, Accept: r.reusable}
}

// holdingFrom is how the repository holds content that it has copied. What is open stays open.
func (r Repo) holdingFrom(c *Copy, want Want) storage.Holding {
	h := r.holding(c.Holdings[slices.IndexFunc(c.Holdings, want.Accept)].MediaType)
	openHere := func(o storage.Holding) bool { return o.Open && o.Repo == r.name && o.Role() == want.Role }
	h.Open = h.Open || slices.ContainsFunc(c.Holdings, openHere)
	return h
}

// admit applies to a copy of a blob the rule for local bytes, and returns what it then counts as.
func (r Repo) admit(ctx context.Context, d oci.Digest, c *Copy) (Want, error) {
	if want := r.certain(d, storage.AsBlob); slices.ContainsFunc(c.Holdings, want.Accept) {
		return want, nil
	}
	_, err := r.origin.StatBlob(ctx, r.name, d)
	return r.confirmable(d), err
}

// maxCopies bounds the copies that are tried for one piece of content.
const maxCopies = 8

// copyManifest gets a manifest from the fleet, and keeps it. first is a copy that has been found already, or nil.
func (r Repo) copyManifest(ctx context.Context, want Want, first *Copy) (oci.Manifest, bool) {
	c := first
	for tries := 0; c != nil && tries < maxCopies; tries++ {
		body, err := readCopy(ctx, c, want)
		switch {
		case err != nil:
			c.Avoid()
		case want.Digest.Algorithm().FromBytes(body) != want.Digest:
			c.Doubt()
		default:
			h := r.holdingFrom(c, want)
			m := oci.Manifest{MediaType: h.MediaType, Digest: want.Digest, Body: body}
			r.holdManifest(m, h)
			return m, true
		}
		c = r.mirror.fleet.Find(ctx, want)
	}
	return oci.Manifest{}, false
}

func readCopy(ctx context.Context, c *Copy, want Want) ([]byte, error) {
	body, err := c.Open(ctx, 0, want.Accept)
	if err != nil {
		return nil, err
	}
	defer body.Close() //nolint:errcheck // Only read.
	return io.ReadAll(io.LimitReader(body, oci.MaxManifestSize))
}

// RecallManifest returns a manifest that this replica or the fleet holds. It never asks the upstream.
func (r Repo) RecallManifest(ctx context.Context, d oci.Digest) (oci.Manifest, bool) {
	if m, ok := r.heldManifest(d); ok || d == "" {
		return m, ok
	}
	want := r.certain(d, storage.AsManifest)
	return r.copyManifest(ctx, want, r.mirror.fleet.Find(ctx, want))
}

// InObjectStore gives the size of a blob that the object store has for this repository.
func (r Repo) InObjectStore(ctx context.Context, d oci.Digest) (int64, bool) {
	if c := r.mirror.fleet.Shelved(ctx, r.own(d)); c != nil {
		return c.Size, true
	}
	return 0, false
}

// Shelved gives the size of a blob in the object store.
//
// Deprecated: Use [Repo.InObjectStore].
func (r Repo) Shelved(ctx context.Context, d oci.Digest) (int64, bool) {
	return r.InObjectStore(ctx, d)
}

// own asks for a blob under the repository's own holding.
func (r Repo) own(d oci.Digest) Want {
	return Want{Repo: r.name, Digest: d, Role: storage.AsBlob, Accept: func(h storage.Holding) bool {
		return h.Role() == storage.AsBlob && h.Repo == r.name && r.mayRead(h)
	}}
}
