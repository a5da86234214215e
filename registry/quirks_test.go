package registry_test

import (
	"net/http"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
)

func TestUpstreamsAsTheyReallyBehave(t *testing.T) {
	for name, q := range map[string]quirks{
		"Docker Hub":     {RedirectBlobs: true, HideMissing: true, Quota: 100},
		"GHCR":           {StrictAccept: true, NoReferrers: true, RedirectBlobs: true},
		"ECR Public":     {NoBlobHead: true, NoDigestHeader: true, ExpiredStatus: 400},
		"ECR":            {NoDigestHeader: true, ExpiredStatus: 403},
		"Red Hat":        {GzipIfAsked: true},
		"Artifactory":    {PathPrefix: "/artifactory/api/docker/key", NoManifestHead: true, NoContentType: true},
		"unknown length": {UnknownLength: true, NoBlobHead: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, rig.Options{Upstream: upConfig{TLS: true, Auth: registrytest.Bearer, Quirks: q}})
			image := r.Up.AddImage("app", "", 100*kib)
			index := r.Up.AddIndex("app", "v1", image)
			head := r.Head(rig.BlobPath("app", image.Layers[0].Digest))
			require.Equal(t, strconv.Itoa(100*kib), head.Header.Get("Content-Length"))
			r.Pull("app", "v1", image)
			require.Equal(t, index.MediaType, r.Head(v1).Header.Get("Content-Type"))

			r.Up.ExpireTokens()
			r.Pull("app", "v1", r.Up.AddImage("app", "v1", kib))
			require.LessOrEqual(t, r.Up.Count(match{Path: "/token"}), 2)
			require.NotContains(t, r.Logs.String(), "WARN")
		})
	}
}

func TestPathAfterV2PrefixesEveryRepository(t *testing.T) {
	r := start(t, rig.Options{
		Upstream:  upConfig{Auth: registrytest.Bearer},
		Configure: func(c *upstream.Config) { c.Upstreams[0].URL += "/v2/project" },
	})
	r.Pull("app", "v1", r.Up.AddImage("project/app", "v1", kib))
}

func TestRedirects(t *testing.T) {
	other := rig.Upstream(t, upConfig{Auth: registrytest.Bearer})
	r := start(t, rig.Options{Upstream: upConfig{Auth: registrytest.Bearer}})
	redirect := func(repo, location string) *rig.Reply {
		r.Up.Inject(fault{Match: match{Path: "/v2/" + repo + "/"}, Status: 307, Location: location})
		return r.Get(rig.ManifestPath(repo, "v1"))
	}
	gated := other.AddImage("real", "v1")
	r.Want(redirect("gateway", other.URL+rig.ManifestPath("real", "v1")), gated.Digest)

	near := r.Up.AddImage("near", "v1", kib)
	r.Want(redirect("relative", "../../near/manifests/v1"), near.Digest)

	loop := redirect("loop", rig.ManifestPath("loop", "v1"))
	require.Equal(t, http.StatusBadGateway, loop.Status)
	require.Contains(t, string(loop.Body), "more than 10 redirects")
}

func TestTLSNeverFallsBackToPlainHTTP(t *testing.T) {
	plain := rig.Upstream(t, upConfig{})
	r := start(t, rig.Options{Upstream: upConfig{TLS: true}, Configure: func(c *upstream.Config) {
		c.Upstreams = append(c.Upstreams, upstream.Upstream{Name: plain.Host()})
	}})
	plain.AddImage("app", "v1")
	require.Equal(t, http.StatusBadGateway, r.Get(v1+"?ns="+plain.Host()).Status)
	r.Up.Inject(fault{Status: 307, Location: plain.URL + v1})
	require.Contains(t, string(r.Get(v1).Body), "refused to go from TLS")
	require.Zero(t, plain.Count(match{}))
}

func TestUnknownCAIsNamedAsTheCause(t *testing.T) {
	r := start(t, rig.Options{
		Upstream:  upConfig{TLS: true},
		Configure: func(c *upstream.Config) { c.Upstreams[0].CAFile = "" },
	})
	require.Contains(t, string(r.Get(v1).Body), "certificate signed by unknown authority")
}

func TestClientCertificate(t *testing.T) {
	authority, err := registrytest.NewAuthority()
	require.NoError(t, err)
	cert, key, err := authority.Issue("mirror")
	require.NoError(t, err)
	mutualTLS := upConfig{TLS: true, Authority: authority, RequireClientCert: true}
	r := start(t, rig.Options{Upstream: mutualTLS, Configure: func(c *upstream.Config) {
		bare := c.Upstreams[0]
		bare.Name = "bare.test"
		c.Upstreams = append(c.Upstreams, bare)
		c.Upstreams[0].CertFile = rig.File(t, string(cert))
		c.Upstreams[0].KeyFile = rig.File(t, string(key))
	}})
	r.Pull("app", "v1", r.Up.AddImage("app", "v1", kib))
	require.Equal(t, http.StatusBadGateway, r.Get(v1+"?ns=bare.test").Status)
}

func TestWildcardCannotLeadToAPrivateAddressUnlessItsRangeIsAllowed(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, upConfig{TLS: true})
	image := up.AddImage("app", "v1")
	ca := rig.File(t, string(up.CA()))
	for _, allowed := range [][]netip.Prefix{nil, {netip.MustParsePrefix("127.0.0.0/8")}} {
		r := rig.New(t, rig.Options{Configure: func(c *upstream.Config) {
			c.Upstreams = []upstream.Upstream{{Name: "127.0.0.*", CAFile: ca}}
			c.AllowNetworks = allowed
		}})
		reply := r.Get(v1 + "?ns=" + up.Host())
		if allowed != nil {
			r.Want(reply, image.Digest)
		} else {
			require.Contains(t, string(reply.Body), "not a public address")
			require.Zero(t, up.Count(match{}))
		}
	}
}

func TestSignedURLsStayOutOfErrors(t *testing.T) {
	options := rig.Options{
		Upstream:  upConfig{Quirks: quirks{RedirectBlobs: true}},
		Configure: func(c *upstream.Config) { c.StallTimeout = time.Second },
	}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		faults := []fault{{Status: 403}, {Hang: true}, {Status: 307, Location: "ht tp://bad?" + registrytest.Signature}}
		for _, f := range faults {
			f.Path = "/cdn/"
			lift := r.Up.Inject(f)
			reply := open(r, r.Up.AddBlob("app", kib)).Finish()
			lift()
			require.Contains(t, []int{http.StatusBadGateway, http.StatusGatewayTimeout}, reply.Status)
			require.NotContains(t, string(reply.Body)+r.Logs.String(), registrytest.Signature)
		}
	})
}

func TestUpstreamThatMishandlesRangeGetsAPlainGet(t *testing.T) {
	for _, status := range []int{400, 403, 416, 500, 501} {
		t.Run(strconv.Itoa(status), func(t *testing.T) {
			q := quirks{RangeStatus: status, NoBlobHead: true}
			options := rig.Options{Upstream: upConfig{Auth: registrytest.Bearer, Quirks: q}}
			rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
				image := r.Up.AddImage("app", "v1", 6*mib)
				head := r.Head(rig.BlobPath("app", image.Layers[0].Digest))
				require.Equal(t, strconv.Itoa(6*mib), head.Header.Get("Content-Length"))
				r.Pull("app", "v1", image)

				cut := r.Up.AddBlob("app", mib)
				r.Up.Inject(fault{CutAt: 300 * kib, Times: 1})
				r.PullBlob("app", cut)

				lazy := r.Up.AddBlob("app", mib)
				require.Equal(t, lazy.Bytes()[mib-10:], open(r, lazy, "Range", "bytes=-10").Finish().Body)
			})
		})
	}
}

func TestRefusalOfRangeIsRemembered(t *testing.T) {
	options := rig.Options{Upstream: upConfig{ConnBandwidth: mib, Quirks: quirks{RangeStatus: 400}}}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		r.PullBlob("app", largeLayer(r))
		require.Positive(t, r.Up.CountRefusals(400))
		r.PullBlob("app", largeLayer(r))
		require.Equal(t, 1, r.Up.Count(match{}))
	})
}

func TestOddAnswersThatDirectClientsPutUpWith(t *testing.T) {
	for name, c := range map[string]struct {
		quirks quirks
		fault  fault
	}{
		"short ranges":          {quirks: quirks{MaxRangeSize: 300 * kib}},
		"gzip unasked":          {quirks: quirks{AlwaysGzip: true}},
		"a wrong digest header": {quirks: quirks{WrongDigest: true}},
		"HEAD fails":            {fault: fault{Match: match{Method: http.MethodHead}, Status: 500}},
		"408 five times":        {fault: fault{Status: 408, Times: 5}},
	} {
		t.Run(name, func(t *testing.T) {
			options := rig.Options{Upstream: upConfig{Quirks: c.quirks}}
			rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
				r.Up.Inject(c.fault)
				r.Pull("app", "v1", r.Up.AddImage("app", "v1", 5*mib))
				r.Pull("app", "v1", r.Up.AddImage("app", "v1", kib))
				require.NotContains(t, r.Logs.String(), "WARN")
			})
		})
	}
}
