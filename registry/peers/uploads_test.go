package peers_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

func objectFile(folder string, d oci.Digest) string {
	return filepath.Join(folder, "content", "sha256", d.Encoded(), "data")
}

// awaitUpload waits until the object store has a holding of d for the repository app.
func (r *replica) awaitUpload(t *testing.T, d oci.Digest, role storage.Role) {
	t.Helper()
	rig.Eventually(t, "the content is uploaded", func() bool {
		_, holdings, _ := r.ObjectStore().Find(t.Context(), rig.Repo("app"), d, role)
		return len(holdings) > 0
	})
}

// put stores a new blob of the repository app, and does not queue its upload.
func (r *replica) put(t *testing.T, seed uint64) registrytest.Blob {
	t.Helper()
	blob := registrytest.GenerateBlob(seed, blobSize)
	require.NoError(t, r.Store.Put(blob.Digest, blob.Bytes(), storage.Holding{Repo: rig.Repo("app"), Open: true}))
	return blob
}

func TestEmptyReplicaServesAPinnedTagFromTheObjectStore(t *testing.T) {
	c := newCluster(t)
	settings := options{objects: t.TempDir(), noRedis: true}
	first := c.start(settings)
	image := c.up.AddImage("app", "v1", 1000)
	first.client.Pull("app", "v1", image)
	first.awaitUpload(t, image.Digest, storage.AsManifest)
	first.awaitUpload(t, image.Config.Digest, storage.AsBlob)
	first.awaitUpload(t, image.Layers[0].Digest, storage.AsBlob)
	tag := storage.PinnedTag{TagName: storage.TagName{Repo: rig.Repo("app"), Tag: "v1"}, Digest: image.Digest}
	pins := shared.SavedPins{Pins: shared.ListPins{"app:v1": {Tags: []storage.PinnedTag{tag}}}}
	require.NoError(t, first.ObjectStore().SavePins(t.Context(), "list", pins))

	c.up.Stop()
	empty := c.start(settings)

	empty.client.Pull("app", "v1", image)
	require.Equal(t, "ok", empty.Status().ObjectStore)
}

func TestUploadNeedsAHoldingOfItsRepository(t *testing.T) {
	folder := t.TempDir()
	r := newCluster(t).start(options{objects: folder})
	blob := r.put(t, 1)

	require.ErrorIs(t, r.Upload(t.Context(), rig.Repo("other"), blob.Digest, storage.AsBlob), os.ErrNotExist)
	require.NoFileExists(t, objectFile(folder, blob.Digest))

	require.NoError(t, r.Upload(t.Context(), rig.Repo("app"), blob.Digest, storage.AsBlob))
	require.FileExists(t, objectFile(folder, blob.Digest))
}

func TestWrongObjectIsNeverServedAndIsRepaired(t *testing.T) {
	c := newCluster(t)
	folder := t.TempDir()
	first := c.start(options{objects: folder})
	blob := c.up.PutBlob("app", first.put(t, 1))
	require.NoError(t, first.Upload(t.Context(), rig.Repo("app"), blob.Digest, storage.AsBlob))
	first.stop()
	c.expireLeases()
	corrupt(t, objectFile(folder, blob.Digest))

	empty := c.start(options{objects: folder})
	empty.pullUntilComplete(t, blob)

	rig.Eventually(t, "the object is repaired", func() bool {
		content, _ := os.ReadFile(objectFile(folder, blob.Digest))
		return oci.DigestOf(content) == blob.Digest
	})
}

func TestUploadsWaitOutAnOutage(t *testing.T) {
	c := newCluster(t)
	folder := filepath.Join(t.TempDir(), "mounted")
	r := c.start(options{objects: folder})
	require.NoError(t, os.Rename(folder, folder+".away"))

	blob := c.up.AddBlob("app", 1000)
	r.client.PullBlob("app", blob)
	require.Contains(t, r.Status().ObjectStore, "format file has gone")
	require.Zero(t, r.metric(t, "larder_object_store_up"))

	require.NoError(t, os.Rename(folder+".away", folder))
	r.awaitUpload(t, blob.Digest, storage.AsBlob)
}

func TestSweepKeepsTheLimitAndSparesLocalPins(t *testing.T) {
	folder := t.TempDir()
	r := newCluster(t).start(options{objects: folder, objectLimit: blobSize / 2})
	pinned := r.put(t, 1)
	cached := r.put(t, 2)
	r.Store.SetPin("pin", storage.Pin{Digests: []oci.Digest{pinned.Digest}})

	for _, blob := range []registrytest.Blob{pinned, cached} {
		require.NoError(t, r.Upload(t.Context(), rig.Repo("app"), blob.Digest, storage.AsBlob))
	}

	rig.Eventually(t, "only the pinned blob is left", func() bool {
		_, err := os.Stat(objectFile(folder, cached.Digest))
		return os.IsNotExist(err) && r.metric(t, "larder_object_store_used_bytes") >= blobSize
	})
	require.FileExists(t, objectFile(folder, pinned.Digest))
}
