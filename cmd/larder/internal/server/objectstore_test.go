package server

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/api"
)

// volume is an object store in a folder.
type volume string

func (v volume) flag() string { return "--object-store=file://" + string(v) }

func (v volume) object(d oci.Digest) string {
	return filepath.Join(string(v), "content", strings.Replace(string(d), ":", "/", 1), "data")
}

func (v volume) has(d oci.Digest) bool {
	names, _ := filepath.Glob(filepath.Join(filepath.Dir(v.object(d)), "*.*.*.*[0-9a-f]"))
	return len(names) > 0
}

func (v volume) await(t *testing.T, image registrytest.Image) {
	rig.Eventually(t, "the image is uploaded", func() bool {
		return v.has(image.Digest) && v.has(image.Config.Digest) && v.has(image.Layers[0].Digest)
	})
}

func TestPinsMayExceedTheDiskAndAnEmptyReplicaServesThem(t *testing.T) {
	t.Parallel()
	v := volume(t.TempDir())
	s := newStack(t, registrytest.Options{}, v.flag(), "--max-size=12MiB", "--object-store-max-size=40MiB").run(t)
	var images []registrytest.Image
	var names []string
	for i := range 5 {
		images = append(images, s.up.AddImage("app", fmt.Sprint(i), 5*mib, mib))
		names = append(names, fmt.Sprint("app:", i))
	}
	s.put(t, "base", names...)
	require.Equal(t, "ready"+strings.Repeat(", warm ok", 5), outline(s.await(t, "base")))
	s.up.ResetCounts()
	require.Equal(t, "ready"+strings.Repeat(", warm ok", 5), outline(s.refresh(t, "base")))
	require.Less(t, s.up.BytesSent(match{}), int64(mib))
	require.Equal(t, http.StatusOK, s.asker.Get("/api/v1/warmlists/base/export").Status)
	for range 3 {
		s.churn()
	}
	rig.Eventually(t, "the object store is within its limit", func() bool {
		return s.metric("larder_object_store_waiting") == 0 && rig.FolderSize(string(v)) < 43*mib
	})
	require.LessOrEqual(t, rig.FolderSize(s.settings.DataDir), int64(12*mib))
	requireMetricsInManual(t, s)

	s.up.Stop()
	for _, replica := range []*stack{s, newStackOn(t, s.up, v.flag(), "--max-size=2MiB").run(t)} {
		for i, image := range images {
			replica.puller.Pull("app", fmt.Sprint(i), image)
		}
	}
}

func TestPrivateImageStaysPrivateInTheObjectStore(t *testing.T) {
	t.Parallel()
	v, evil := volume(t.TempDir()), rig.Upstream(t, registrytest.Options{})
	flags := []string{v.flag(), "--upstream=evil.test=" + evil.URL, "--client-credentials"}
	s, image := guarded(t, withLogin, flags...)
	for up, repo := range map[*registrytest.Upstream]string{s.up: "theirs", evil: "secret"} {
		up.PutImage(repo, "bait", "linux/arm64", image.Layers[0])
		up.Delete(repo, string(image.Layers[0].Digest))
	}
	s.owner().Pull("secret", "v1", image)
	v.await(t, image)
	empty := newStackOn(t, s.up, flags...).run(t)
	requireNothingLeaks(t, empty, image)
	s.up.ResetCounts()
	empty.owner().Pull("secret", "v1", image)
	require.Less(t, s.up.BytesSent(match{}), int64(mib))
	requireNothingLeaks(t, empty, image)
}

func TestPurgeReachesTheObjectStore(t *testing.T) {
	t.Parallel()
	v := volume(t.TempDir())
	s := newStack(t, registrytest.Options{}, v.flag()).run(t)
	image := s.up.AddImage("app", "v1", 1000)
	s.puller.Pull("app", "v1", image)
	v.await(t, image)
	empty := newStackOn(t, s.up, v.flag()).run(t)
	call[api.Purged](t, empty, "DELETE cache/images?reference=up.test/app@"+string(image.Digest), "", http.StatusOK)
	require.NoFileExists(t, v.object(image.Layers[0].Digest))
	require.NoFileExists(t, v.object(image.Digest))
}

func TestObjectStoreOfAnotherFormatOrProgramIsRefused(t *testing.T) {
	for file, want := range map[string]string{"format": "larder object store format 2", "content/theirs": "no format file"} {
		dir := t.TempDir()
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte("larder object store format 2\n"), 0o600))
		settings := testSettings(t, rig.Upstream(t, registrytest.Options{}), volume(dir).flag())
		_, err := New(t.Context(), settings, new(rig.Buffer))
		require.ErrorContains(t, err, want)
	}
}

func TestVolumeThatVanishesIsNotMadeAgainAndItsListsSaySo(t *testing.T) {
	t.Parallel()
	v := volume(filepath.Join(t.TempDir(), "mounted"))
	s := newStack(t, registrytest.Options{}, v.flag(), "--max-size=4MiB").run(t)
	s.up.AddImage("app", "v1", 3*mib/2, 3*mib/2, 3*mib/2)
	s.put(t, "base", "app:v1")
	require.Equal(t, "ready, warm ok", outline(s.await(t, "base")))
	require.NoError(t, os.Rename(string(v), string(v)+".away"))
	s.puller.PullBlob("other", s.up.AddBlob("other", 10))
	rig.Eventually(t, "the list fails", func() bool { return outline(s.now(t, "base")) == "failed, failed no-space" })
	require.NoDirExists(t, string(v))
	require.NoError(t, os.Rename(string(v)+".away", string(v)))
	rig.Eventually(t, "the list recovers", func() bool { return outline(s.now(t, "base")) == "ready, warm ok" })

	call[struct{}](t, s, "DELETE warmlists/base", "", http.StatusNoContent)
	call[api.Purged](t, s, "DELETE cache/images?reference=up.test/app:v1", "", http.StatusOK)
}
