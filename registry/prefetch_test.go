package registry_test

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

// readManifest adds an image, and has a client read its manifest.
func readManifest(r *rig.Rig, layerSizes ...int64) registrytest.Image {
	image := r.Up.AddImage("app", "v1", layerSizes...)
	r.Want(r.Get(rig.ManifestPath("app", image.Digest)), image.Digest)
	return image
}

// storedLater waits, in virtual time, for all prefetching to end, and reports which of the blobs are stored.
func storedLater(r *rig.Rig, blobs ...registrytest.Blob) (stored []bool) {
	time.Sleep(5 * time.Minute)
	for _, blob := range blobs {
		_, ok := r.Store.Peek(blob.Digest)
		stored = append(stored, ok)
	}
	return stored
}

// pullThreeAtATime asks for layers as containerd does.
func pullThreeAtATime(r *rig.Rig, layers []registrytest.Blob) {
	queue := make(chan registrytest.Blob, len(layers))
	for _, layer := range layers {
		queue <- layer
	}
	close(queue)
	var clients sync.WaitGroup
	for range 3 {
		clients.Go(func() {
			for layer := range queue {
				r.PullBlob("app", layer)
			}
		})
	}
	clients.Wait()
}

func TestPullOfOneLayerCompletesTheImage(t *testing.T) {
	for name, link := range map[string]upConfig{
		"no limit":               {},
		"a full link":            {Bandwidth: 4 * mib, Latency: 20 * time.Millisecond},
		"one connection at most": {Bandwidth: 4 * mib, Quirks: quirks{MaxBlobRequests: 1}},
		"one request a second":   {Quirks: quirks{RequestInterval: time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{Upstream: link}, func(t *testing.T, r *rig.Rig) {
				image := readManifest(r, 10*mib, kib, 6*mib, mib)
				r.PullBlob("app", image.Layers[3])
				require.NotContains(t, storedLater(r, image.Layers...), false)
				r.Up.Stop()
				r.Restart()
				r.Pull("app", string(image.Digest), image)
			})
		})
	}
}

func TestCachedLayerAndFirstChunkAlsoStartThePrefetch(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		base := r.Up.AddBlob("app", kib)
		r.PullBlob("app", base)
		image := r.Up.PutImage("app", "v1", "linux/amd64", base, r.Up.AddBlob("app", kib))
		r.Head(v1)
		open(r, base, "Range", "bytes=0-").Finish()
		require.Equal(t, []bool{true, true}, storedLater(r, image.Layers[1], image.Config))
	})
}

func TestManifestsConfigsHeadsAndRangesStartNoPrefetch(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		image := readManifest(r, mib, mib)
		r.PullBlob("app", image.Config)
		r.Head(rig.BlobPath("app", image.Layers[0].Digest))
		require.Equal(t, []bool{false, false}, storedLater(r, image.Layers...))

		for _, wanted := range []string{"bytes=0-99", "bytes=-100", "bytes=100-"} {
			require.Equal(t, http.StatusPartialContent, open(r, image.Layers[0], "Range", wanted).Finish().Status)
		}
		require.Equal(t, []bool{false}, storedLater(r, image.Layers[1]))
	})
}

func TestSharedLayerPrefetchesOnlyWhatAllItsImagesHave(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		base, runtime := r.Up.AddBlob("app", kib), r.Up.AddBlob("app", kib)
		code, assets := r.Up.AddBlob("app", kib), r.Up.AddBlob("app", kib)
		pulled := r.Up.PutImage("app", "v1", "linux/amd64", base, runtime, code, assets)
		scanned := r.Up.PutImage("app", "v2", "linux/amd64", base, runtime, r.Up.AddBlob("app", kib))
		r.Get(v1)
		r.Get(rig.ManifestPath("app", "v2"))

		r.PullBlob("app", base)
		require.Equal(t, []bool{true, false, false}, storedLater(r, runtime, pulled.Layers[2], scanned.Layers[2]))
		r.Get(v1)
		r.PullBlob("app", pulled.Layers[3])
		require.Equal(t, []bool{true, false}, storedLater(r, pulled.Layers[2], scanned.Layers[2]))
	})
}

func TestPrefetchCanBeLimitedAndTurnedOff(t *testing.T) {
	off := func(c *upstream.Config) { c.Upstreams[0].Prefetch = new(false) }
	for name, c := range map[string]struct {
		options rig.Options
		want    []bool
		logged  string
	}{
		"limited":           {rig.Options{PrefetchLimit: 3 * mib}, []bool{true, false, true, false}, "over-limit=2"},
		"off":               {rig.Options{Configure: off}, []bool{false, false, false, false}, "^$"},
		"too small a cache": {rig.Options{MaxSize: 5 * mib}, []bool{false, false, false, false}, "no-space=5"},
	} {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, c.options, func(t *testing.T, r *rig.Rig) {
				image := readManifest(r, kib, mib, 2*mib, mib, mib)
				r.PullBlob("app", image.Layers[0])
				require.Equal(t, c.want, storedLater(r, image.Layers[1:]...))
				r.PullBlob("app", image.Layers[0])
				require.Equal(t, c.want, storedLater(r, image.Layers[1:]...), "a second request got more")
				require.Regexp(t, c.logged, r.Logs.String())
			})
		})
	}
}

func TestImageOfTooManyLayersIsNotPrefetchedAndIsLogged(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		image := readManifest(r, slices.Repeat([]int64{kib}, 257)...)
		r.PullBlob("app", image.Layers[0])
		require.NotContains(t, storedLater(r, image.Layers[1:]...), true)
		require.Regexp(t, "too many layers.*"+string(image.Digest), r.Logs.String())
	})
}

func TestUnderstatedLayerIsNotPrefetchedAndStillPulls(t *testing.T) {
	for name, q := range map[string]quirks{"with a length": {}, "without": {UnknownLength: true}} {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{Upstream: upConfig{Quirks: q}}, func(t *testing.T, r *rig.Rig) {
				image := r.Up.AddImage("app", "", kib, 7_654_321)
				body := bytes.Replace(image.Body, []byte("7654321"), []byte("100"), 1)
				r.Up.PutManifest("app", "v1", oci.Manifest{MediaType: image.MediaType, Body: body})
				r.Get(v1)

				r.PullBlob("app", image.Layers[0])
				require.Equal(t, []bool{false}, storedLater(r, image.Layers[1]))
				require.Less(t, r.Up.BytesSent(match{}), int64(mib))
				r.PullBlob("app", image.Layers[1])
			})
		})
	}
}

func TestPrefetchEvictsNoPinNotEvenOneThatExpires(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{MaxSize: 10 * mib, Upstream: upConfig{Bandwidth: mib}}, func(t *testing.T, r *rig.Rig) {
		kept := r.Up.AddBlob("app", 4*mib)
		r.PullBlob("app", kept)
		pin := storage.Pin{Digests: []oci.Digest{kept.Digest}, Until: time.Now().Add(time.Hour)}

		// The pin comes after the prefetch has been planned, and before its turn.
		image := readManifest(r, mib, 6*mib)
		reply := open(r, image.Layers[0]).Take(mib / 2)
		r.Store.SetPin("grace", pin)
		r.Want(reply.Finish(), image.Layers[0].Digest)
		require.Equal(t, []bool{true, false}, storedLater(r, kept, image.Layers[1]))

		r.PullBlob("app", image.Layers[1])
		require.Equal(t, []bool{false, true}, storedLater(r, kept, image.Layers[1]), "a client's pull does evict it")
	})
}

func TestManySmallLayersTakeFewRoundTrips(t *testing.T) {
	const latency = 150 * time.Millisecond
	rig.InVirtualTime(t, rig.Options{Upstream: upConfig{Latency: latency}}, func(t *testing.T, r *rig.Rig) {
		image := readManifest(r, slices.Repeat([]int64{64 * kib}, 40)...)
		started := time.Now()
		pullThreeAtATime(r, image.Layers)
		require.Less(t, time.Since(started), 4*latency, "three at a time take 14")
		for _, layer := range image.Layers {
			require.Equal(t, 1, r.Up.Count(gets(layer)))
		}
	})
}

func TestPrefetchStaysBehindTheLayerThatAClientWaitsFor(t *testing.T) {
	link := upConfig{Bandwidth: 4 * mib, Latency: 20 * time.Millisecond}
	rig.InVirtualTime(t, rig.Options{Upstream: link}, func(t *testing.T, r *rig.Rig) {
		image := readManifest(r, 8*mib, 6*mib, 6*mib, 2*mib, 2*mib, 2*mib)
		require.Less(t, timeToPull(r, image.Layers[0]), 2300*time.Millisecond, "alone it takes 2 s")
		require.NotContains(t, storedLater(r, image.Layers...), false)
	})
}

func TestPrefetchNeverCostsAPullItsConnections(t *testing.T) {
	for _, allowed := range []int{3, 4, 8} {
		t.Run(fmt.Sprint(allowed), func(t *testing.T) {
			link := upConfig{ConnBandwidth: 16 * kib, Latency: 20 * time.Millisecond}
			link.MaxBlobRequests = allowed
			rig.InVirtualTime(t, rig.Options{Upstream: link}, func(t *testing.T, r *rig.Rig) {
				image := readManifest(r, slices.Repeat([]int64{256 * kib}, 12)...)
				first := open(r, image.Layers[0]).Take(kib)
				pullTogether(r, "app", r.Up.AddBlob("app", 256*kib), image.Layers[11])
				r.Want(first.Finish(), image.Layers[0].Digest)
				require.NotContains(t, storedLater(r, image.Layers...), false)
				require.NotContains(t, r.Logs.String(), "WARN")
			})
		})
	}
}

func TestUpstreamThatRefusedAPrefetchGetsThemOneAtATime(t *testing.T) {
	link := upConfig{Latency: 20 * time.Millisecond, Quirks: quirks{RequestInterval: time.Second}}
	rig.InVirtualTime(t, rig.Options{Upstream: link}, func(t *testing.T, r *rig.Rig) {
		refusals := func() int {
			image := readManifest(r, slices.Repeat([]int64{kib}, 10)...)
			time.Sleep(time.Second)
			r.Up.ResetCounts()
			r.PullBlob("app", image.Layers[0])
			require.NotContains(t, storedLater(r, image.Layers...), false)
			return r.Up.CountRefusals(http.StatusTooManyRequests)
		}
		require.Greater(t, refusals(), 5)
		require.LessOrEqual(t, refusals(), 1)
	})
}

func TestMissingLayerDoesNotStopTheOthersAndIsLogged(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		image := readManifest(r, kib, kib, kib)
		r.Up.Delete("app", string(image.Layers[1].Digest))
		r.PullBlob("app", image.Layers[0])
		require.Equal(t, []bool{true, false, true}, storedLater(r, image.Layers...))
		require.Regexp(t, "not prefetched.*"+string(image.Layers[1].Digest), r.Logs.String())
		require.Equal(t, http.StatusNotFound, open(r, image.Layers[1]).Finish().Status)
	})
}

func TestPrefetchWaitsOutTheRateLimitOfASecondURL(t *testing.T) {
	withTwoURLs(t, upConfig{}, upConfig{}, func(t *testing.T, s twoURLs) {
		image := s.second.AddImage("app", "v1", kib, kib)
		s.Want(s.Get(v1), image.Digest)
		heal := s.second.Inject(fault{Match: gets(image.Layers[1]), Status: http.StatusTooManyRequests, RetryAfter: "60"})
		s.PullBlob("app", image.Layers[0])

		time.Sleep(59 * time.Second)
		require.Equal(t, 1, s.second.Count(gets(image.Layers[1])))
		heal()
		require.Equal(t, []bool{true}, storedLater(s.Rig, image.Layers[1]))
	})
}

func TestPrefetchThatGetsNoTurnIsLogged(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{Upstream: upConfig{Bandwidth: 2 * kib}}, func(t *testing.T, r *rig.Rig) {
		image := readManifest(r, kib, 9*mib, 9*mib)
		r.PullBlob("app", image.Layers[0])
		time.Sleep(65 * time.Minute)
		require.Regexp(t, "not prefetched.*"+string(image.Layers[2].Digest)+".*no room", r.Logs.String())
	})
}

func TestLazyPullOfANydusImageStartsNoPrefetch(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "", mib, 654_321)
		marked := `654321, "annotations": {"containerd.io/snapshot/nydus-bootstrap": "true"}`
		body := bytes.Replace(image.Body, []byte("654321"), []byte(marked), 1)
		r.Up.PutManifest("app", "v1", oci.Manifest{MediaType: image.MediaType, Body: body})
		r.Get(v1)

		r.PullBlob("app", image.Layers[1])
		require.Equal(t, []bool{false}, storedLater(r, image.Layers[0]))
	})
}

func TestLayerThatIsBeingReadCountsOnceTowardTheImagesRoom(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{MaxSize: 10 * mib}, func(t *testing.T, r *rig.Rig) {
		base := r.Up.AddBlob("app", 6*mib)
		r.PullBlob("app", base)
		image := r.Up.PutImage("app", "v1", "linux/amd64", base, r.Up.AddBlob("app", mib))
		reading := open(r, base).Take(kib)
		r.Get(v1)

		r.PullBlob("app", base)
		time.Sleep(time.Second)
		r.Want(reading.Finish(), base.Digest)
		require.Equal(t, []bool{true}, storedLater(r, image.Layers[1]))
	})
}

func TestPrefetchGivesUpItsRoomBeforeAPullEvictsAPin(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{MaxSize: 10 * mib}, func(t *testing.T, r *rig.Rig) {
		kept := r.Up.AddBlob("app", 5*mib)
		r.PullBlob("app", kept)
		r.Store.SetPin("grace", storage.Pin{Digests: []oci.Digest{kept.Digest}, Until: time.Now().Add(time.Hour)})

		image := readManifest(r, kib, 4*mib)
		r.Up.Inject(fault{Match: gets(image.Layers[1]), StallAt: kib})
		r.PullBlob("app", image.Layers[0])
		rig.Eventually(t, "the prefetch has its room", func() bool { return r.Store.Filling(image.Layers[1].Digest) != nil })

		other := r.Up.AddBlob("app", 2*mib)
		r.PullBlob("app", other)
		require.Equal(t, []bool{true, true, false}, storedLater(r, kept, other, image.Layers[1]))
		require.Contains(t, r.Logs.String(), "its room in the cache went")
	})
}
