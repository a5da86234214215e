//go:build unix

package server

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
)

func TestPinnedBlobsStayOnDiskWhileTheObjectStoreIsDown(t *testing.T) {
	t.Parallel()
	v := volume(filepath.Join(t.TempDir(), "mounted"))
	s := newStack(t, registrytest.Options{}, v.flag(), "--max-size=4MiB").run(t)
	image := s.up.AddImage("app", "v1", mib)
	s.put(t, "base", "app:v1")
	require.Equal(t, "ready, warm ok", outline(s.await(t, "base")))
	v.await(t, image)

	require.NoError(t, os.Rename(string(v), string(v)+".away"))
	s.puller.PullBlob("other", s.up.AddBlob("other", 10))
	rig.Eventually(t, "the object store is down", func() bool { return s.metric("larder_object_store_up") == 0 })
	s.churn()
	s.up.Stop()

	require.True(t, s.stores(image.Layers[0]))
	s.puller.Pull("app", "v1", image)
}

// listInObjectStore makes the list "base" of one image, whose layer only the object store has. The upstream is off.
func listInObjectStore(t *testing.T) (*stack, volume, registrytest.Image) {
	t.Parallel()
	v := volume(filepath.Join(t.TempDir(), "mounted"))
	s := newStack(t, registrytest.Options{}, v.flag(), "--max-size=4MiB").run(t)
	image := s.up.AddImage("app", "v1", mib)
	s.put(t, "base", "app:v1")
	s.await(t, "base")
	rig.Eventually(t, "the layer leaves the disk", func() bool {
		s.churn()
		return !s.stores(image.Layers[0])
	})
	s.up.Stop()
	require.Equal(t, warmers.Ready, s.now(t, "base").State)
	return s, v, image
}

func TestListFailsOnceAPullFindsItsObjectLost(t *testing.T) {
	for name, damage := range map[string]func(path string) error{
		"deleted": os.Remove,
		"rotten":  func(path string) error { return os.WriteFile(path, make([]byte, mib), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			s, v, image := listInObjectStore(t)
			layer := image.Layers[0].Digest
			require.NoError(t, damage(v.object(layer)))

			s.puller.Get("/v2/up.test/app/blobs/" + string(layer))
			rig.Eventually(t, "the list fails", func() bool { return s.now(t, "base").State == warmers.Failed })
		})
	}
}

func TestListThatNeedsTheObjectStoreNamesItsOutage(t *testing.T) {
	s, v, _ := listInObjectStore(t)
	require.NoError(t, os.Rename(string(v), string(v)+".away"))
	status := s.now(t, "base")
	require.Equal(t, warmers.Failed, status.State)
	require.Contains(t, status.Detail, "the object store cannot be used")
}

// hangVolume makes opening the format file block, as on a hung NFS mount, until restore is called.
func hangVolume(t *testing.T, v volume) (restore func()) {
	t.Helper()
	format := filepath.Join(string(v), "format")
	fifo := format + ".fifo"
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	require.NoError(t, os.Link(fifo, format+".next"))
	require.NoError(t, os.Rename(format+".next", format))

	restore = func() {
		require.NoError(t, os.WriteFile(format+".next", []byte("larder object store format 1\n"), 0o600))
		require.NoError(t, os.Rename(format+".next", format))
		writer, err := os.OpenFile(fifo, os.O_RDWR, 0) // This wakes the blocked calls.
		require.NoError(t, err)
		require.NoError(t, writer.Close())
	}
	t.Cleanup(restore)
	return restore
}

func TestColdPullsGoOnWhileTheVolumeHangs(t *testing.T) {
	t.Parallel()
	v := volume(t.TempDir())
	s := newStack(t, registrytest.Options{}, v.flag()).run(t)
	restore := hangVolume(t, v)

	blob := s.up.AddBlob("app", 100)
	s.puller.PullBlob("app", blob)
	require.Zero(t, s.metric("larder_object_store_up"))
	s.puller.PullBlob("app", s.up.AddBlob("app", 100))

	restore()
	rig.Eventually(t, "the uploads catch up", func() bool { return v.has(blob.Digest) })
	require.EqualValues(t, 1, s.metric("larder_object_store_up"))
}

func TestServerStartsAndStopsWhileTheVolumeHangs(t *testing.T) {
	t.Parallel()
	v := volume(t.TempDir())
	hangVolume(t, v) // Its clean-up runs after the server has stopped.
	s := newStack(t, registrytest.Options{}, v.flag()).run(t)

	s.puller.PullBlob("app", s.up.AddBlob("app", 100))
	require.Zero(t, s.metric("larder_object_store_up"))
}
