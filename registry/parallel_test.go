package registry_test

import (
	"io"
	"net/http"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
)

// largeLayer is a layer that will be split, and whose manifest the mirror has seen.
func largeLayer(r *rig.Rig) registrytest.Blob { return namedLayer(r, 24*mib) }

func TestLargeBlobComesAsBoundedRangesOverSeveralConnections(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{Upstream: upConfig{ConnBandwidth: 8 * mib}}, func(t *testing.T, r *rig.Rig) {
		layer := largeLayer(r)
		require.Less(t, timeToPull(r, layer), time.Second, "one connection takes three")
		require.Equal(t, layer.Size, r.Up.BytesSent(match{}))
		for _, request := range r.Up.Requests(match{}) {
			require.Regexp(t, regexp.MustCompile(`^bytes=\d+-\d+$`), request.Header.Get("Range"))
		}
	})
}

// In real time, a busy machine would pass for a slow link, on which more requests are right.
func TestSmallBlobsStayOneRequest(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{Upstream: upConfig{Bandwidth: 200 * mib}}, func(t *testing.T, r *rig.Rig) {
		r.Pull("app", "v1", r.Up.AddImage("app", "v1", 4*mib))
		r.PullBlob("app", r.Up.AddBlob("app", 8*mib))
		require.Equal(t, 3, r.Up.Count(match{Path: "/blobs/"}))
	})
}

func TestFaultsInTheMiddleOfAParallelDownload(t *testing.T) {
	for name, c := range map[string]struct {
		quirks quirks
		faults []fault
		wasted bool
	}{
		"cuts": {faults: []fault{
			{CutAt: 100, Times: 1},
			{CutAt: 9*mib + 1, Times: 2},
			{CutAt: 24*mib - 1, Times: 1},
		}},
		"stall":          {faults: []fault{{StallAt: 9*mib + 1, Times: 1}}},
		"server errors":  {faults: []fault{{Status: 503, Every: 3}}},
		"rate limit":     {faults: []fault{{Status: 429, RetryAfter: "1", Every: 10, Times: 1}}},
		"Range ignored":  {quirks: quirks{IgnoreRange: true}},
		"unknown length": {quirks: quirks{UnknownLength: true}},
		"cut, no Range":  {quirks: quirks{IgnoreRange: true}, faults: []fault{{CutAt: 9 * mib, Times: 1}}, wasted: true},
	} {
		t.Run(name, func(t *testing.T) {
			options := rig.Options{
				Upstream:  upConfig{ConnBandwidth: 8 * mib, Quirks: c.quirks},
				Configure: func(c *upstream.Config) { c.StallTimeout = 5 * time.Second },
			}
			rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
				layer := largeLayer(r)
				for _, f := range c.faults {
					r.Up.Inject(f)
				}
				r.PullBlob("app", layer)
				require.Equal(t, c.wasted, r.Up.BytesSent(match{}) > layer.Size)
			})
		})
	}
}

func TestBadRangeFailsTheWholeDownloadAndKeepsNothing(t *testing.T) {
	for name, f := range map[string]fault{"corrupt": {CorruptAt: 13 * mib}, "always cut": {CutAt: 13*mib + 1}} {
		t.Run(name, func(t *testing.T) {
			options := rig.Options{
				Upstream:  upConfig{ConnBandwidth: 8 * mib},
				Configure: func(c *upstream.Config) { c.StallTimeout = 3 * time.Second },
			}
			rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
				layer := largeLayer(r)
				heal := r.Up.Inject(f)
				if reply := open(r, layer).Finish(); reply.Status == http.StatusOK {
					require.ErrorIs(t, reply.Err, io.ErrUnexpectedEOF)
				}
				require.NoFileExists(t, rig.BlobFile(r.Dir, layer.Digest))
				require.Empty(t, rig.Partials(r.Dir))
				heal()
				r.PullBlob("app", layer)
			})
		})
	}
}

func TestRefusedFurtherConnectionsDoNotFailTheDownload(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		layer := largeLayer(r)
		release := r.Up.Inject(fault{StallAt: kib})
		r.Up.Inject(fault{Status: 403, Every: 2, Times: 3})
		reply := open(r, layer).Take(kib)
		rig.Eventually(t, "the refusals have come", func() bool { return r.Up.Count(match{}) >= 6 })
		release()
		r.Want(reply.Finish(), layer.Digest)
	})
}

func TestSignedURLIsReusedUntilItExpires(t *testing.T) {
	link := upConfig{ConnBandwidth: 8 * mib, Auth: registrytest.Bearer, Quirks: quirks{RedirectBlobs: true}}
	rig.InVirtualTime(t, rig.Options{Upstream: link}, func(t *testing.T, r *rig.Rig) {
		r.PullBlob("app", largeLayer(r))
		require.Equal(t, 1, r.Up.Count(match{Path: "/blobs/"}))
		require.Greater(t, r.Up.Count(match{Path: "/cdn/"}), 8)

		layer := largeLayer(r)
		release := r.Up.Inject(fault{Match: match{Path: "/cdn/"}, Hang: true, Every: 2})
		reply := open(r, layer).Take(kib)
		r.Up.ExpireSignedURLs()
		release()
		r.Want(reply.Finish(), layer.Digest)
		require.Equal(t, layer.Size, r.Up.BytesSent(match{}))
		require.Greater(t, r.Up.Count(match{Path: "/blobs/"}), 1)
	})
}

func TestBandwidthLimitHoldsADownloadBack(t *testing.T) {
	options := rig.Options{Configure: func(c *upstream.Config) { c.Upstreams[0].MaxBandwidth = "1KiB/s" }}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", mib)
		reply := open(r, blob).Take(17 * kib) // Past the first burst. The rest would take a quarter of an hour.
		require.NoError(t, reply.Err)
		require.Zero(t, r.Store.Usage().Blobs)
	})
}

func TestOverloadSendsOnlyContainerdToAnOriginThatCanServeIt(t *testing.T) {
	options := rig.Options{
		MaxBlobResponses: 1,
		Upstream:         upConfig{Auth: registrytest.Bearer},
		Configure:        withPassword(rig.File(t, "pw")),
	}
	rig.InVirtualTime(t, options, testOverload)
}

func testOverload(t *testing.T, r *rig.Rig) {
	r.Up.SetAccount("robot", "pw", "private")
	blobs := map[string]registrytest.Blob{}
	for _, repo := range []string{"public", "private", "gone", "later"} {
		blobs[repo] = r.Up.AddBlob(repo, kib)
		r.PullBlob(repo, blobs[repo])
	}
	r.Up.Delete("gone", string(blobs["gone"].Digest))
	status := func(repo string, headers ...string) int {
		headers = append([]string{"User-Agent", "containerd/v2.2.10"}, headers...)
		return r.Get(rig.BlobPath(repo, blobs[repo].Digest)+"?ns=up.test", headers...).Status
	}
	r.Up.Inject(fault{StallAt: 2 * kib})
	busy := open(r, r.Up.AddBlob("app", mib))

	// A client does not wait long for the origin to say, and is served in doubt.
	rig.Eventually(t, "containerd is sent to the origin", func() bool {
		return status("public") == http.StatusServiceUnavailable
	})
	require.Equal(t, http.StatusOK, status("public", "User-Agent", "cri-o/1.34"))
	require.Equal(t, http.StatusPartialContent, status("public", "Range", "bytes=10-"))
	require.Equal(t, http.StatusOK, status("private"))
	require.Equal(t, http.StatusOK, status("gone"))
	lift := r.Up.Inject(fault{Status: 503})
	require.Equal(t, http.StatusOK, status("later"))
	rig.Eventually(t, "the origin's failure is known", func() bool { return r.Upstreams.Statuses()[0].Health != "ok" })
	require.Equal(t, http.StatusOK, status("public"))

	lift()
	r.Head(v1)
	rig.Eventually(t, "containerd is sent to the origin", func() bool {
		return status("public") == http.StatusServiceUnavailable
	})
	require.NoError(t, busy.Stream.Close())
	rig.Eventually(t, "the load has passed", func() bool { return status("public") == http.StatusOK })
}

func TestFailingUpstreamStaysUnhealthyUntilACallWorks(t *testing.T) {
	options := rig.Options{Upstream: upConfig{Auth: registrytest.Bearer, Latency: 100 * time.Millisecond}}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		health := func() string { return r.Upstreams.Statuses()[0].Health }
		blob := r.Up.AddBlob("other", kib)
		lift := r.Up.Inject(fault{Status: http.StatusServiceUnavailable})
		r.Head(v1)
		require.Equal(t, "unreachable", health())

		var pull sync.WaitGroup
		pull.Go(func() { r.Head(rig.BlobPath("other", blob.Digest)) })
		for range 100 {
			time.Sleep(10 * time.Millisecond)
			require.Equal(t, "unreachable", health())
		}
		pull.Wait()

		lift()
		r.PullBlob("other", blob)
		require.Equal(t, "ok", health())
	})
}
