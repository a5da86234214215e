package registry_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
)

// tooSmallForRanges is a size that takes one request, however slow a busy machine makes the link seem.
const tooSmallForRanges = 256 * kib

func TestConcurrentPullsShareOneDownload(t *testing.T) {
	r := start(t, rig.Options{Upstream: upConfig{Latency: 50 * time.Millisecond}})
	blob := r.Up.AddBlob("app", tooSmallForRanges)
	release := r.Up.Inject(fault{StallAt: 4 * kib})
	replies := make([]*rig.Reply, 32)
	var clients sync.WaitGroup
	for i := range replies {
		clients.Go(func() { replies[i] = open(r, blob).Take(4 * kib) })
	}
	clients.Wait() // Everyone has bytes, and the download cannot have ended.
	release()
	for _, reply := range replies {
		r.Want(reply.Finish(), blob.Digest)
	}
	require.Equal(t, 1, r.Up.Count(match{}))
}

func TestDownloadOutlivesTheClientThatBeganIt(t *testing.T) {
	r := start(t, rig.Options{})
	blob := r.Up.AddBlob("app", tooSmallForRanges)
	release := r.Up.Inject(fault{StallAt: 4 * kib})
	first, second := open(r, blob).Take(kib), open(r, blob).Take(kib)
	require.NoError(t, first.Stream.Close())
	release()
	r.Want(second.Finish(), blob.Digest)
	require.Equal(t, 1, r.Up.Count(match{}))
}

func TestDownloadEndsWithNoClientLeft(t *testing.T) {
	r := start(t, rig.Options{})
	blob := r.Up.AddBlob("app", mib)
	release := r.Up.Inject(fault{StallAt: 4 * kib})
	require.NoError(t, open(r, blob).Stream.Close())
	release()
	rig.Eventually(t, "the blob is stored", func() bool { return r.Store.Usage().Blobs == 1 })
	r.Up.Stop()
	r.PullBlob("app", blob)
}

func TestSlowReaderHoldsNobodyUp(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", 32*mib)
		slow := open(r, blob).Take(1)
		require.Zero(t, timeToPull(r, blob))
		r.Want(slow.Finish(), blob.Digest)
		require.Equal(t, blob.Size, r.Up.BytesSent(match{}))
	})
}

func TestCorruptLayerNeverArrivesWholeAndIsNotKept(t *testing.T) {
	for name, options := range map[string]rig.Options{
		"cached":           {},
		"streamed through": {MaxSize: mib},
		"unknown length":   {Upstream: upConfig{Quirks: quirks{UnknownLength: true}}},
	} {
		for _, wanted := range []string{"", "bytes=0-", "bytes=5000-", "bytes=0-" + strconv.Itoa(2*mib-1)} {
			t.Run(name+"/"+wanted, func(t *testing.T) {
				r := start(t, options)
				blob := r.Up.AddBlob("app", 2*mib)
				heal := r.Up.Inject(fault{CorruptAt: 100})
				if reply := open(r, blob, "Range", wanted).Finish(); reply.Status != http.StatusBadGateway {
					require.ErrorIs(t, reply.Err, io.ErrUnexpectedEOF, "the response must close short, not reset")
				}
				require.NoFileExists(t, rig.BlobFile(r.Dir, blob.Digest))
				require.Empty(t, rig.Partials(r.Dir))
				rig.Eventually(t, "the log says why", func() bool { return contains(r.Logs, "hash to") })
				heal()
				r.PullBlob("app", blob)
			})
		}
	}
}

func TestEmptyAndTinyBlobsAreVerified(t *testing.T) {
	r := start(t, rig.Options{})
	for _, content := range []string{"", "x"} {
		r.PullBlob("app", r.Up.PutBlob("app", registrytest.BlobOf([]byte(content))))
	}
	impostor := registrytest.BlobOf(nil)
	impostor.Digest = oci.DigestOf([]byte("something"))
	require.Equal(t, http.StatusBadGateway, open(r, r.Up.PutBlob("app", impostor)).Finish().Status)
}

func TestCutsCostNoExtraBytes(t *testing.T) {
	for name, options := range map[string]rig.Options{
		"cached":        {},
		"through a CDN": {Upstream: upConfig{Auth: registrytest.Bearer, Quirks: quirks{RedirectBlobs: true}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, options)
			blob := r.Up.AddBlob("app", 2*mib)
			r.Up.Inject(fault{CutAt: 300 * kib, Times: 1})
			r.Up.Inject(fault{CutAt: 900 * kib, Times: 1})
			r.PullBlob("app", blob)
			require.Equal(t, blob.Size, r.Up.BytesSent(match{}))
		})
	}
}

func TestOnlyFruitlessTriesEndADownload(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", mib)
		for at := int64(1); at <= 20; at++ {
			r.Up.Inject(fault{CutAt: at * 10 * kib, Times: 1})
		}
		r.PullBlob("app", blob)

		doomed := r.Up.AddBlob("app", mib)
		r.Up.Inject(fault{CutAt: 500 * kib})
		require.ErrorIs(t, open(r, doomed).Finish().Err, io.ErrUnexpectedEOF)
		require.NoFileExists(t, rig.BlobFile(r.Dir, doomed.Digest))
		require.Empty(t, rig.Partials(r.Dir))
		rig.Eventually(t, "its space is given back", func() bool { return r.Store.Usage().Reserved == 0 })
	})
}

func TestResumingWorksWhereRangeIsIgnored(t *testing.T) {
	for name, q := range map[string]quirks{"ignored": {IgnoreRange: true}, "unknown length": {UnknownLength: true}} {
		t.Run(name, func(t *testing.T) {
			r := start(t, rig.Options{Upstream: upConfig{Quirks: q}})
			r.Up.Inject(fault{CutAt: 300 * kib, Times: 2})
			r.PullBlob("app", r.Up.AddBlob("app", mib))
		})
	}
}

func TestStallsTimeOutAndTotalTimeDoesNot(t *testing.T) {
	options := rig.Options{Upstream: upConfig{Bandwidth: 32 * kib}}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", 4*mib)
		r.Up.Inject(fault{StallAt: 100 * kib, Times: 1})
		started := time.Now()
		r.PullBlob("app", blob)
		require.Greater(t, time.Since(started), 4*upstream.DefaultStallTimeout)
		requests := r.Up.Requests(gets(blob))
		require.Len(t, requests, 2)
		require.Regexp(t, "^bytes=102400-", requests[1].Header.Get("Range"))
	})
}

func TestDamagedCacheFileIsFetchedAgain(t *testing.T) {
	for name, damage := range map[string]func(string) error{
		"truncated": func(path string) error { return os.Truncate(path, 10) },
		"deleted":   os.Remove,
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, rig.Options{})
			image := r.Up.AddImage("app", "v1", 100*kib)
			layer := image.Layers[0]
			r.Pull("app", "v1", image)
			require.NoError(t, damage(rig.BlobFile(r.Dir, layer.Digest)))
			r.PullBlob("app", layer)
			r.PullBlob("app", layer)
			require.Equal(t, 2, r.Up.Count(gets(layer)))

			require.NoError(t, damage(rig.BlobFile(r.Dir, image.Digest)))
			r.Restart()
			r.Pull("app", "v1", image)
		})
	}
}

func TestManifestThatRottedOnDiskIsFetchedAgain(t *testing.T) {
	r := start(t, rig.Options{})
	image := r.Up.AddImage("app", "v1", kib)
	r.Pull("app", "v1", image)
	r.Restart()
	require.NoError(t, os.WriteFile(rig.BlobFile(r.Dir, image.Digest), make([]byte, len(image.Body)), 0o600))
	r.Pull("app", "v1", image)
}

func TestPullIsStreamedThroughWhenTheDiskFails(t *testing.T) {
	r := start(t, rig.Options{})
	partial := filepath.Join(r.Dir, "partial")
	require.NoError(t, os.Remove(partial))
	require.NoError(t, os.WriteFile(partial, nil, 0o600))
	r.Pull("app", "v1", r.Up.AddImage("app", "v1", mib))
	require.Positive(t, r.Store.Usage().DiskFaults)
	require.Contains(t, r.Logs.String(), "disk fault")
}

func TestClientsFinishWhenSpaceRunsOutMidDownload(t *testing.T) {
	for name, corruptAt := range map[string]int64{"valid": 0, "corrupt before the switch": 100} {
		t.Run(name, func(t *testing.T) {
			options := rig.Options{MaxSize: mib, Upstream: upConfig{Quirks: quirks{UnknownLength: true}}}
			rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
				blob := r.Up.AddBlob("app", 3*mib)
				r.Up.Inject(fault{CorruptAt: corruptAt, Times: 1})
				release := r.Up.Inject(fault{StallAt: 64 * kib})
				replies := []*rig.Reply{open(r, blob).Take(kib), open(r, blob).Take(kib)}
				release()
				for _, reply := range replies {
					reply.Finish()
					if corruptAt == 0 {
						r.Want(reply, blob.Digest)
					} else {
						require.ErrorIs(t, reply.Err, io.ErrUnexpectedEOF)
					}
				}
			})
		})
	}
}

func TestSharedLayerIsDownloadedOnceForAllRepositories(t *testing.T) {
	r := start(t, rig.Options{})
	blob := r.Up.AddBlob("app", mib)
	r.Up.PutBlob("during", blob)
	r.Up.PutBlob("after", blob)
	release := r.Up.Inject(fault{StallAt: 4 * kib})
	first, second := open(r, blob), r.Open(http.MethodGet, rig.BlobPath("during", blob.Digest), "")
	release()
	r.Want(first.Finish(), blob.Digest)
	r.Want(second.Finish(), blob.Digest)
	r.PullBlob("after", blob)
	require.Equal(t, blob.Size, r.Up.BytesSent(match{}))
	require.Equal(t, http.StatusNotFound, r.Get(rig.BlobPath("stranger", blob.Digest)).Status)

	r.Up.Stop()
	r.Restart()
	for _, repo := range []string{"app", "during", "after"} {
		r.PullBlob(repo, blob)
	}
	require.Equal(t, http.StatusBadGateway, r.Get(rig.BlobPath("unconfirmed", blob.Digest)).Status)
}

func TestLayerThatAManifestNamesIsReusedWithTheUpstreamDown(t *testing.T) {
	r := start(t, rig.Options{})
	base := r.Up.AddBlob("base", kib)
	r.PullBlob("base", base)
	image := r.Up.PutImage("app", "v1", "linux/amd64", base)
	r.Want(r.Get(v1), image.Digest) // The node had the layer, and did not ask for it.
	r.PullBlob("app", image.Config)
	r.Up.Stop()
	r.Restart()
	r.Pull("app", "v1", image)
}

func TestDownloadSurvivesARestartOfTheUpstream(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", mib)
		r.Up.Inject(fault{StallAt: kib, Times: 1})
		reply := open(r, blob).Take(kib)
		r.Up.Stop()
		time.Sleep(2 * time.Second)
		require.NoError(t, r.Up.Resume())
		r.Want(reply.Finish(), blob.Digest)
	})
}

func TestUpstreamRequestsAreLimitedAndOverloadIs503(t *testing.T) {
	options := rig.Options{Configure: func(c *upstream.Config) { c.Upstreams[0].MaxRequests = 4 }}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "v1", mib, mib, mib, mib)
		release := r.Up.Inject(fault{Match: match{Path: "/blobs/"}, StallAt: kib})
		for _, layer := range image.Layers[:3] {
			open(r, layer)
		}
		require.Equal(t, http.StatusServiceUnavailable, open(r, image.Layers[3]).Finish().Status)
		require.Equal(t, 3, r.Up.Count(match{}))
		r.Want(r.Get(rig.ManifestPath("app", "v1")), image.Digest) // Downloads leave room for this.
		release()
		r.Pull("app", "v1", image)
	})
}
