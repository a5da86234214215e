package uploads

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers/internal/members"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

var (
	content = []byte("the right bytes")
	digest  = oci.DigestOf(content)
	holding = storage.Holding{Repo: oci.Repo{Host: "up.test", Name: "app"}, Open: true}
)

// start returns the uploader of a lone replica that stores content, and the folder of its object store.
func start(t *testing.T) (u *Uploader, folder string) {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	store, err := storage.Open(t.TempDir(), 1<<20, log)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	require.NoError(t, store.Put(digest, content, holding))

	folder = filepath.Join(t.TempDir(), "mounted")
	objects, err := shared.NewObjectStore(t.Context(), "file://"+folder, log)
	require.NoError(t, err)
	require.NoError(t, objects.Probe(t.Context(), time.Second))

	owner := flight.NewOwner()
	t.Cleanup(objects.Drain)
	t.Cleanup(owner.Close)
	leases := members.Leases{Owner: owner}
	u = New(Config{Store: store, Objects: objects, Limit: 1 << 20, Leases: leases, Owner: owner, Log: log})
	u.Start(t.Context())
	return u, folder
}

func objectIn(folder string) string {
	return filepath.Join(folder, "content", "sha256", digest.Encoded(), "data")
}

// holdUpload starts an upload that does its work, and then ends only when mayEnd is closed.
func holdUpload(t *testing.T, u *Uploader) (mayEnd chan struct{}) {
	mayEnd = make(chan struct{})
	u.running.Join(t.Context(), u.config.Owner, digest, func(ctx context.Context) (struct{}, error) {
		err := u.upload(ctx, digest)
		<-mayEnd
		return struct{}{}, err
	})
	synctest.Wait()
	return mayEnd
}

func TestRepairDoesNotRelyOnAnUploadThatSawTheWrongObject(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		u, folder := start(t)
		require.NoError(t, u.Put(t.Context(), digest, holding.Repo, storage.AsBlob))
		require.NoError(t, os.WriteFile(objectIn(folder), bytes.ToUpper(content), 0o600))

		// This upload finds an object of the right size, and ends only after that has been deleted.
		mayEnd := holdUpload(t, u)
		go u.Repair(t.Context(), digest, func() {})
		synctest.Wait()
		close(mayEnd)
		synctest.Wait()

		repaired, err := os.ReadFile(objectIn(folder))
		require.NoError(t, err)
		require.Equal(t, content, repaired)
	})
}

func TestUploadUnderWayDoesNotUndoARelease(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		u, folder := start(t)
		mayEnd := holdUpload(t, u)
		u.Queue(digest, holding)
		synctest.Wait()

		u.config.Store.Release(holding.Repo, digest)
		time.AfterFunc(time.Second, func() { close(mayEnd) })
		require.NoError(t, u.Release(t.Context(), holding.Repo, digest))
		<-mayEnd
		synctest.Wait()

		require.NoDirExists(t, filepath.Dir(objectIn(folder)))
	})
}

func TestOutageEndsTheWaitForAnUpload(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		u, folder := start(t)
		defer close(holdUpload(t, u))
		require.NoError(t, os.Rename(folder, folder+".away"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()

		require.ErrorContains(t, u.Put(ctx, digest, holding.Repo, storage.AsBlob), "format file has gone")
	})
}

func TestQueuedUploadOutlastsAnOutageAndIsCountedByASweep(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		u, folder := start(t)
		require.NoError(t, os.Rename(folder, folder+".away"))
		u.Queue(digest, holding)
		time.Sleep(time.Minute + time.Second/2) // between two probes

		require.NoError(t, os.Rename(folder+".away", folder))
		time.Sleep(2 * sweepEvery)
		require.FileExists(t, objectIn(folder))
		require.Zero(t, u.Waiting())
		require.Greater(t, u.Used(), int64(len(content)))
	})
}
