package registry

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
)

// A route must be safe to put in a URL, and the scope of its challenge must lead back to its repository.
func FuzzRoute(f *testing.F) {
	f.Add("/v2/a/b/manifests/v1", "")
	f.Add("/v2/up.test_5000/blobs/manifests/tags/list", "ns=UP.test:5000")
	f.Add("/v2/docker.io/nginx/manifests/latest", "ns=docker.io")
	f.Add("/v2/../a/referrers/sha256:00", "ns=%zz")
	rt := router{defaultHost: "docker.io", named: func(host string) bool { return host == "hub" }}
	f.Fuzz(func(t *testing.T, path, query string) {
		at, err := rt.parse(&http.Request{URL: &url.URL{Path: path, RawQuery: query}})
		if err != nil || !oci.ValidHost(at.ref.Repo.Host) { // The allow list refuses such a host next.
			return
		}
		require.NotRegexp(t, `\.\.|//|[^a-z0-9._/-]`, at.ref.Repo.Name)
		require.NotRegexp(t, `[^\w.:-]`, at.ref.Target())
		repo, err := rt.scoped([]string{"repository:" + at.name + ":pull"}, at.ref.Repo.Host)
		require.NoError(t, err)
		require.Equal(t, at.ref.Repo, repo)
	})
}

func TestRememberedRouteDependsOnHostPathAndQuery(t *testing.T) {
	rt := newRouter("docker.io", func(string) bool { return false })
	for range 2 {
		for address, want := range map[string]string{
			"http://mirror.test/v2/a/b/manifests/v1?ns=up.test": "up.test/a/b:v1",
			"http://mirror.test/v2/a/b/manifests/v2?ns=up.test": "up.test/a/b:v2",
			"http://mirror.test/v2/a/b/manifests/v1":            "docker.io/a/b:v1",
			"http://up.test/v2/a/b/manifests/v1?ns=up.test":     "docker.io/a/b:v1",
		} {
			at, err := rt.find(httptest.NewRequestWithContext(t.Context(), http.MethodGet, address, nil))
			require.NoError(t, err)
			require.Equal(t, want, at.ref.String(), address)
		}
	}
}
