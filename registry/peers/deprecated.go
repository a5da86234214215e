package peers

import (
	"context"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

// Muster looks for replicas that have just joined.
//
// Deprecated: Use [Fleet.Discover].
func (f *Fleet) Muster(ctx context.Context) { f.Discover(ctx) }

// Shelve copies stored content to the object store.
//
// Deprecated: Use [Fleet.Upload].
func (f *Fleet) Shelve(ctx context.Context, repo oci.Repo, d oci.Digest, role storage.Role) error {
	return f.Upload(ctx, repo, d, role)
}
