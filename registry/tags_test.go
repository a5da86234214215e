package registry_test

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/storage"
)

var v1 = rig.ManifestPath("app", "v1")

// outages are the ways in which an upstream says nothing about an image, with
// the status that an uncached one then gets.
var outages = map[string]struct {
	begin  func(*registrytest.Upstream)
	status int
}{
	"down":          {(*registrytest.Upstream).Stop, http.StatusBadGateway},
	"hung":          {func(u *registrytest.Upstream) { u.Inject(fault{Hang: true}) }, http.StatusGatewayTimeout},
	"dropping":      {func(u *registrytest.Upstream) { u.Inject(fault{Drop: true}) }, http.StatusBadGateway},
	"failing":       {func(u *registrytest.Upstream) { u.Inject(fault{Status: 500}) }, http.StatusBadGateway},
	"unavailable":   {func(u *registrytest.Upstream) { u.Inject(fault{Status: 503}) }, http.StatusBadGateway},
	"rate-limited":  {func(u *registrytest.Upstream) { u.Inject(fault{Status: 429}) }, http.StatusTooManyRequests},
	"empty ingress": {func(u *registrytest.Upstream) { u.Inject(fault{Status: 404, Page: true}) }, http.StatusBadGateway},
	"firewall":      {func(u *registrytest.Upstream) { u.Inject(fault{Status: 403, Page: true}) }, http.StatusBadGateway},
	"proxy's 401":   {func(u *registrytest.Upstream) { u.Inject(fault{Status: 401, Page: true}) }, http.StatusBadGateway},
	"proxy's 451":   {func(u *registrytest.Upstream) { u.Inject(fault{Status: 451, Page: true}) }, http.StatusBadGateway},
	"token service blocked": {func(u *registrytest.Upstream) {
		u.ExpireTokens()
		u.Inject(fault{Match: match{Path: "/token"}, Status: 403, Page: true})
	}, http.StatusBadGateway},
	"token service gone": {func(u *registrytest.Upstream) {
		u.ExpireTokens()
		u.Inject(fault{Match: match{Path: "/token"}, Status: 404})
	}, http.StatusBadGateway},
}

func TestOutageServesCachedTagsAndIsNever404(t *testing.T) {
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{Upstream: upConfig{Auth: registrytest.Bearer}}, func(t *testing.T, r *rig.Rig) {
				image, cold := r.Up.AddImage("app", "v1", kib), r.Up.AddImage("app", "cold", kib)
				r.Pull("app", "v1", image)
				outage.begin(r.Up)

				r.HTTP.Timeout = 3 * time.Second
				r.Pull("app", "v1", image)
				r.HTTP.Timeout = 1500 * time.Millisecond // The outage is remembered.
				r.Pull("app", "v1", image)
				require.Contains(t, r.Logs.String(), "serving a stale tag")

				r.HTTP.Timeout = 10 * time.Second
				for _, path := range []string{
					rig.ManifestPath("app", "cold"),
					rig.ManifestPath("app", cold.Digest),
					rig.BlobPath("app", cold.Config.Digest),
					"/v2/app/tags/list",
					"/v2/app/referrers/" + string(image.Digest),
				} {
					require.Equal(t, outage.status, r.Head(path).Status, path)
					r.HTTP.Timeout = 5 * time.Second
					require.Equal(t, outage.status, r.Get(path).Status, path)
				}
			})
		})
	}
}

func TestHungUpstreamIsUsedAgainOnceItAnswers(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "v1", kib)
		lift := r.Up.Inject(fault{Hang: true})
		require.Equal(t, http.StatusGatewayTimeout, r.Head(v1).Status)
		lift()
		rig.Eventually(t, "the upstream is tried again", func() bool {
			return r.Head(rig.BlobPath("app", image.Config.Digest)).Status == http.StatusOK
		})
		r.Pull("app", "v1", image)
	})
}

func TestOneBadObjectDoesNotMakeTheUpstreamSick(t *testing.T) {
	for name, bad := range map[string]fault{
		"hung":    {Hang: true},
		"denied":  {Status: 403},
		"failing": {Status: 500},
		"corrupt": {CorruptAt: 1},
	} {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
				blob := r.Up.AddBlob("app", kib)
				bad.Path = string(blob.Digest)
				r.Up.Inject(bad)
				reply := open(r, blob).Finish()
				require.True(t, reply.Status != http.StatusOK || reply.Err != nil)
				r.Pull("app", "v1", r.Up.AddImage("app", "v1", kib))
			})
		})
	}
}

func TestTagIsTrustedThenRevalidatedByOneSharedHead(t *testing.T) {
	options := rig.Options{TagTTL: time.Hour, Upstream: upConfig{Latency: 300 * time.Millisecond}}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "v1")
		r.Want(r.Get(v1), image.Digest)
		r.Want(r.Get(v1), image.Digest)
		r.Want(r.Get(rig.ManifestPath("app", image.Digest)), image.Digest)
		require.Equal(t, 1, r.Up.Count(match{}))

		r.Restart()
		r.Up.ResetCounts()
		var clients sync.WaitGroup
		for range 20 {
			clients.Go(func() { r.Want(r.Get(v1), image.Digest) })
		}
		clients.Wait()
		require.Equal(t, 1, r.Up.Count(match{}))
		require.Equal(t, 1, r.Up.Count(match{Method: http.MethodHead}), "a GET would spend quota")
	})
}

func TestMovedTagIsTheSameForEveryClientAndTheOldDigestStays(t *testing.T) {
	options := rig.Options{TagTTL: 50 * time.Millisecond}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		old := r.Up.AddImage("app", "v1", kib)
		r.Pull("app", "v1", old)
		moved := r.Up.AddImage("app", "v1", kib)
		r.Up.Delete("app", string(old.Digest))
		rig.Eventually(t, "the tag moves", func() bool {
			return r.Head(v1).Header.Get("Docker-Content-Digest") == string(moved.Digest)
		})
		r.Up.Stop()
		r.Want(r.Get(v1), moved.Digest)
		r.Pull("app", string(old.Digest), old)
	})
}

func TestRefusedTagStaysRefusedButItsDigestIsServed(t *testing.T) {
	for upstreamSays, want := range map[int]int{404: 404, 401: 403, 403: 403, 412: 403} {
		t.Run(http.StatusText(upstreamSays), func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
				image := r.Up.AddImage("app", "v1", kib)
				r.Pull("app", "v1", image)
				r.Up.Inject(fault{Status: upstreamSays})
				require.Equal(t, want, r.Get(v1).Status)

				r.Up.ResetCounts()
				r.Pull("app", string(image.Digest), image)
				require.Zero(t, r.Up.Count(match{}))

				r.Up.Stop()
				require.Equal(t, http.StatusBadGateway, r.Get(v1).Status, "an outage must not bring the tag back")
			})
		})
	}
}

func TestPinnedTagFallsBackToTheLastCompleteDigest(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{TagTTL: time.Hour}, func(t *testing.T, r *rig.Rig) {
		complete := r.Up.AddImage("app", "v1", kib)
		r.Pull("app", "v1", complete)
		name := storage.TagName{Repo: rig.Repo("app"), Tag: "v1"}
		r.Store.SetPin("list", storage.Pin{
			Digests: []oci.Digest{complete.Digest},
			Tags:    []storage.PinnedTag{{TagName: name, Digest: complete.Digest}},
		})
		r.Restart()
		moved := r.Up.AddImage("app", "v1", kib)
		r.Want(r.Get(v1), moved.Digest)

		r.Up.Stop()
		r.Pull("app", "v1", complete)
		require.NoError(t, r.Up.Resume())
		r.Up.Delete("app", "v1")
		r.Pull("app", "v1", complete)
	})
}

func TestMissingTagIsRememberedOnlyBriefly(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{TagTTL: time.Hour}, func(t *testing.T, r *rig.Rig) {
		for range 3 {
			require.Contains(t, string(r.Get(v1).Body), "MANIFEST_UNKNOWN")
		}
		require.Equal(t, 1, r.Up.Count(match{}))
		r.Up.AddImage("app", "v1")
		rig.Eventually(t, "the new tag shows", func() bool { return r.Head(v1).Status == http.StatusOK })
	})
}
