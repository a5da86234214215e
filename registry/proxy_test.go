package registry_test

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/upstream"
)

func TestOutboundProxy(t *testing.T) {
	behind := rig.Upstream(t, upConfig{})
	target, err := url.Parse(behind.URL)
	require.NoError(t, err)
	var relayed atomic.Int64
	// Whatever it is asked for, this proxy goes to the one upstream behind it.
	forward := &httputil.ReverseProxy{
		Transport: &http.Transport{DisableKeepAlives: true},
		Rewrite: func(r *httputil.ProxyRequest) {
			relayed.Add(1)
			r.SetURL(target)
		},
	}
	proxy := rig.ReservedServer(t, forward)
	proxy.Start()
	defer proxy.Close()
	t.Setenv("HTTP_PROXY", proxy.URL)
	t.Setenv("HTTPS_PROXY", proxy.URL)
	t.Setenv("NO_PROXY", "")
	r := rig.New(t, rig.Options{Configure: func(c *upstream.Config) { c.Upstreams[0].URL = "http://registry.example.test" }})
	r.Pull("app", "v1", behind.AddImage("app", "v1", kib))

	before := relayed.Load()
	behind.Inject(fault{Status: 307, Location: "http://db.internal/", Times: 1})
	require.Contains(t, string(r.Get(rig.ManifestPath("app", "v2")).Body), "not a public address")
	require.Equal(t, before+1, relayed.Load())

	proxy.Close()
	require.Contains(t, string(r.Get(rig.ManifestPath("app", "v2")).Body), "through proxy "+proxy.Listener.Addr().String())
}
