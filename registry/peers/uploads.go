package peers

import (
	"context"

	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

// ObjectStore returns the object store, which is nil if none is configured.
func (f *Fleet) ObjectStore() *shared.ObjectStore { return f.Bucket }

// Keep implements [mirror.Fleet].
func (f *Fleet) Keep(d oci.Digest, h storage.Holding) { f.uploader.Queue(d, h) }

// Upload makes sure that the object store has stored content for repo.
// A blob may then leave the local disk although it is pinned.
func (f *Fleet) Upload(ctx context.Context, repo oci.Repo, d oci.Digest, role storage.Role) error {
	own, _ := f.Store.PeekHolding(repo, d, role)
	item, _ := f.Store.Peek(d)
	asOpenAsOwn := func(h storage.Holding) bool { return h.Repo == repo && (h.Open || !own.Open) }
	uploaded := f.Shelved(ctx, mirror.Want{Repo: repo, Digest: d, Role: role, Accept: asOpenAsOwn})

	var err error
	if uploaded == nil || uploaded.Size != item.Size {
		err = f.uploader.Put(ctx, d, repo, role)
	}
	f.Store.SetUploaded(d, err == nil && role == storage.AsBlob && !f.avoids(fromObjectStore, d))
	return err
}

// ReleaseObject ends repo's holdings of d in the object store, after any upload of d from this replica.
// Release d in the local store first.
func (f *Fleet) ReleaseObject(ctx context.Context, repo oci.Repo, d oci.Digest) error {
	return f.uploader.Release(ctx, repo, d)
}
