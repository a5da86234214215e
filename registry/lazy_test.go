package registry_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
)

// addUpstream adds one beside the default upstream, under each of the names.
func addUpstream(r *rig.Rig, names ...string) *registrytest.Upstream {
	up := r.MoreUpstream(upConfig{})
	r.Reconfigure(func(c *upstream.Config) {
		for _, name := range names {
			c.Upstreams = append(c.Upstreams, upstream.Upstream{Name: name, URL: up.URL})
		}
	})
	return up
}

func TestLazyPullerNeedNotNameTheUpstream(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		layer := addUpstream(r, "lazy.test").AddImage("app", "v1", mib).Layers[0]
		bare := rig.BlobPath("app", layer.Digest)
		require.Equal(t, http.StatusNotFound, r.Get(bare).Status, "nothing is known of it yet")

		// containerd reads the manifest, and its snapshotter goes on with ranges of the cold layer.
		require.Equal(t, http.StatusOK, r.Get(rig.ManifestPath("app", "v1")+"?ns=lazy.test").Status)
		part := r.Get(bare, "Range", "bytes=0-1")
		require.Equal(t, http.StatusPartialContent, part.Status)
		require.Equal(t, layer.Bytes()[:2], part.Body)
		require.Equal(t, http.StatusOK, r.Head(bare).Status)
		r.Want(r.Get(bare), layer.Digest)

		r.Restart()
		r.Want(r.Get(bare), layer.Digest)
		for _, other := range []string{
			rig.BlobPath("another", layer.Digest),
			bare + "?ns=" + rig.Host,
			rig.BlobPath(rig.Host+"/app", layer.Digest),
			rig.ManifestPath("app", "v1"),
		} {
			require.Equal(t, http.StatusNotFound, r.Get(other).Status, other)
		}
	})
}

func TestBlobOfSeveralUpstreamsIsTheDefaultOnes(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		layer := registrytest.GenerateBlob(1, kib)
		addUpstream(r, "a.test", "b.test").PutBlob("app", layer)
		r.PullBlob("a.test/app", layer)
		r.PullBlob("b.test/app", layer)
		require.Equal(t, http.StatusNotFound, r.Get(rig.BlobPath("app", layer.Digest)).Status)

		r.Up.PutBlob("app", layer)
		r.PullBlob("app", layer)
	})
}
