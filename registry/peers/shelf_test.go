package peers

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

// fleetWithBucket returns a lone replica whose object store is folder.
func fleetWithBucket(t *testing.T, folder string) *Fleet {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	store, err := storage.Open(t.TempDir(), 1<<20, log)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })

	bucket, err := shared.NewObjectStore(t.Context(), "file://"+folder, log)
	require.NoError(t, err)

	fleet, err := New(t.Context(), Config{Store: store, Bucket: bucket, BucketLimit: 1 << 20, Log: log, Meter: noop.Meter{}})
	require.NoError(t, err)
	t.Cleanup(fleet.Close)
	return fleet
}

func TestRepairDoesNotRelyOnAnUploadThatSawTheWrongObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := t.TempDir()
		fleet := fleetWithBucket(t, folder)
		content := []byte("the right bytes")
		digest := oci.DigestOf(content)
		holding := storage.Holding{Repo: oci.Repo{Host: "up.test", Name: "app"}, Open: true}
		require.NoError(t, fleet.Store.Put(digest, content, holding))
		require.NoError(t, fleet.put(t.Context(), digest, holding.Repo, storage.AsBlob))

		object := filepath.Join(folder, "content", "sha256", digest.Encoded(), "data")
		require.NoError(t, os.WriteFile(object, bytes.ToUpper(content), 0o600))

		// This upload finds an object of the right size, and ends only after that has been deleted.
		mayEnd := make(chan struct{})
		fleet.shelf.uploads.Join(t.Context(), fleet.owner, digest, func(ctx context.Context) (struct{}, error) {
			err := fleet.upload(ctx, digest)
			<-mayEnd
			return struct{}{}, err
		})
		synctest.Wait()
		go fleet.repair(t.Context(), digest)
		synctest.Wait()
		close(mayEnd)
		synctest.Wait()

		repaired, err := os.ReadFile(object)
		require.NoError(t, err)
		require.Equal(t, content, repaired)
	})
}
