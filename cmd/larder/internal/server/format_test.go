package server

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
)

// saved is a copy of a folder that a release wrote. The upstream had public:v1, which
// is on a list; pulled:v1; and secret:v1, which its owner pulled.
func saved(t *testing.T, name string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/format1/"+name)))
	return dir
}

func requireServesImage(t *testing.T, client rig.Client, repo string) {
	t.Helper()
	reply := client.Get(rig.ManifestPath(repo, "v1"))
	client.Want(reply, oci.DigestOf(reply.Body))
	links, err := oci.Manifest{Body: reply.Body}.Links()
	require.NoError(t, err)
	require.Len(t, links.Blobs(), 2)
	for _, blob := range links.Blobs() {
		client.Want(client.Get(rig.BlobPath(repo, blob.Digest)), blob.Digest)
	}
}

func TestDataFolderOfFormat1Opens(t *testing.T) {
	// It runs alone, since it needs the real, slow hash of the saved grants.
	up := rig.Upstream(t, withLogin)
	settings := testSettings(t, up, "--offline", "--data-dir="+saved(t, "data"), "--max-size=2MiB",
		"--client-credentials", "--grant-grace=876000h")
	settings.access.hashRounds = 0
	s := newStackWith(t, up, settings).run(t)
	status := s.await(t, "base")
	require.Equal(t, "ready, warm unreachable", outline(status))
	require.EqualValues(t, 2, status.Revision)
	requireServesImage(t, s.puller, "public")
	requireServesImage(t, s.puller, "pulled")
	requireServesImage(t, s.owner(), "secret")
	require.GreaterOrEqual(t, s.as("secret", "owner", "guess").Head(rig.ManifestPath("secret", "v1")).Status, 400)
}

func TestObjectStoreOfFormat1Opens(t *testing.T) {
	t.Parallel()
	requireServesImage(t, newStack(t, withLogin, "--offline", volume(saved(t, "objects")).flag()).run(t).puller, "public")
}

func TestScrubFindsRotAndThePinnedBlobReturns(t *testing.T) {
	s := warming(t, "--scrub-interval=100ms")
	layer := s.up.AddImage("app", "v1", 100_000).Layers[0]
	s.put(t, "base", "app:v1")
	s.await(t, "base")
	file, err := os.OpenFile(rig.BlobFile(s.settings.DataDir, layer.Digest), os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("rot"), 5000)
	require.NoError(t, errors.Join(err, file.Close()))
	rig.Eventually(t, "it is dropped and fetched again", func() bool {
		return s.metric("larder_store_damaged_total") == 1 && s.stores(layer)
	})
	s.up.Stop()
	s.puller.PullBlob("app", layer)
	call[json.RawMessage](t, s, "GET overview", "", http.StatusOK)
}
