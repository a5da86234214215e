package registry_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
)

// pullTogether requires that blobs, asked for at once, all arrive.
func pullTogether(r *rig.Rig, repo string, blobs ...registrytest.Blob) {
	var clients sync.WaitGroup
	for _, blob := range blobs {
		clients.Go(func() { r.PullBlob(repo, blob) })
	}
	clients.Wait()
}

func TestRefusedExtraConnectionOnlyLowersTheirNumberForGood(t *testing.T) {
	for _, allowed := range []int{1, 4} {
		t.Run(fmt.Sprint(allowed), func(t *testing.T) {
			options := upConfig{
				ConnBandwidth: 4 * mib,
				Latency:       20 * time.Millisecond,
				Quirks:        quirks{MaxBlobRequests: allowed},
			}
			rig.InVirtualTime(t, rig.Options{Upstream: options}, func(t *testing.T, r *rig.Rig) {
				r.PullBlob("app", largeLayer(r))
				require.Positive(t, r.Up.CountRefusals(http.StatusTooManyRequests))

				layer := largeLayer(r)
				started := time.Now()
				r.PullBlob("app", layer)
				require.Zero(t, r.Up.CountRefusals(http.StatusTooManyRequests))
				require.Equal(t, layer.Size, r.Up.BytesSent(match{}))
				oneConnection := 6 * time.Second
				require.Less(t, time.Since(started), oneConnection/time.Duration(allowed)*3/2)
			})
		})
	}
}

func TestFirstDownloadKeepsTheConnectionsThatAreAllowed(t *testing.T) {
	for _, allowed := range []int{2, 4, 8} {
		t.Run(fmt.Sprint(allowed), func(t *testing.T) {
			options := upConfig{ConnBandwidth: mib, Quirks: quirks{MaxBlobRequests: allowed}}
			rig.InVirtualTime(t, rig.Options{Upstream: options}, func(t *testing.T, r *rig.Rig) {
				oneConnection := 32 * time.Second
				require.Less(t, timeToPull(r, r.Up.AddBlob("app", 32*mib)), oneConnection/time.Duration(allowed)*3/2)
			})
		})
	}
}

// A registry may go on counting a connection for a moment after it has been closed.
func TestStrayRefusalCostsNoConnectionThatHasBeenServed(t *testing.T) {
	options := upConfig{ConnBandwidth: mib, Quirks: quirks{MaxBlobRequests: 2}}
	const firstAfterBoth = 3
	for request := firstAfterBoth; request <= 8; request++ {
		t.Run(fmt.Sprint(request), func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{Upstream: options}, func(t *testing.T, r *rig.Rig) {
				r.Up.Inject(fault{Status: http.StatusTooManyRequests, Every: request, Times: 1})
				require.Less(t, timeToPull(r, r.Up.AddBlob("app", 16*mib)), 10*time.Second, "one connection takes 16 s")
				require.Equal(t, 1, r.Up.FaultsStruck())
			})
		})
	}
}

func TestOneRepositorysBadSecondDoesNotSlowOthers(t *testing.T) {
	for _, status := range []int{429, 500} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{Upstream: upConfig{ConnBandwidth: 4 * mib}}, func(t *testing.T, r *rig.Rig) {
				layer := largeLayer(r)
				reply := open(r, layer).Take(2 * mib)
				lift := r.Up.Inject(fault{Match: match{Path: "/app/"}, Status: status})
				time.Sleep(time.Second)
				lift()
				r.Want(reply.Finish(), layer.Digest)

				other := r.Up.AddImage("other", "v1", 24*mib)
				started := time.Now()
				r.Pull("other", "v1", other)
				require.Less(t, time.Since(started), 2*time.Second, "one connection takes six")
			})
		})
	}
}

func TestExtraConnectionsMakeRoomForAnotherLayer(t *testing.T) {
	options := upConfig{ConnBandwidth: 64 * kib, Quirks: quirks{MaxBlobRequests: 4}}
	rig.InVirtualTime(t, rig.Options{Upstream: options}, func(_ *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "v1", 6*mib, 6*mib, 6*mib)
		r.Want(r.Get(v1), image.Digest)
		first := open(r, image.Layers[0]).Take(kib)
		time.Sleep(time.Second) // It now has all four connections.
		pullTogether(r, "app", image.Layers[1:]...)
		r.Want(first.Finish(), image.Layers[0].Digest)
	})
}

func TestRateLimitCutsNoRunningDownload(t *testing.T) {
	for name, f := range map[string]fault{
		"another repository's": {Match: match{Path: "/busy/"}, Status: 429, RetryAfter: "3600"},
		"another blob's": {
			Match:      match{Path: string(registrytest.BlobOf(nil).Digest)},
			Status:     429,
			RetryAfter: "3600",
		},
		"its own": {Status: 429, RetryAfter: "40", Times: 7}, // Within a download's 4 minutes.
	} {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{Upstream: upConfig{ConnBandwidth: mib}}, func(t *testing.T, r *rig.Rig) {
				layer := largeLayer(r)
				reply := open(r, layer).Take(kib)
				synctest.Wait() // The extra connections are open, so the main one meets the refusals.
				r.Up.Inject(f)
				r.Get(rig.ManifestPath("busy", "v1"))
				open(r, registrytest.BlobOf(nil)).Finish()
				require.Positive(t, r.Up.CountRefusals(http.StatusTooManyRequests))
				r.Want(reply.Finish(), layer.Digest)
			})
		})
	}
}

func TestLargeLayerBehindOneRequestASecondTakesFewRequests(t *testing.T) {
	options := upConfig{Quirks: quirks{RequestInterval: time.Second}}
	rig.InVirtualTime(t, rig.Options{Upstream: options}, func(t *testing.T, r *rig.Rig) {
		layer := largeLayer(r)
		started := time.Now()
		r.PullBlob("app", layer)
		require.Less(t, time.Since(started), 5*time.Second)
	})
}

func TestHundredsOfColdLayersAreQueuedFairly(t *testing.T) {
	for name, options := range map[string]upConfig{
		"slow answers":      {Latency: 2 * time.Second},
		"slow link":         {Bandwidth: mib},
		"very slow answers": {Latency: 8 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{Upstream: options}, func(t *testing.T, r *rig.Rig) {
				var crowd sync.WaitGroup
				for range 600 {
					blob := r.Up.AddBlob("app", 48*kib)
					crowd.Go(func() {
						started := time.Now()
						reply := open(r, blob)
						require.Less(t, time.Since(started), mirror.AnswerWithin)
						r.Want(reply.Finish(), blob.Digest)
					})
				}
				time.Sleep(time.Second)
				started := time.Now()
				r.PullBlob("other", r.Up.AddBlob("other", kib))
				require.Less(t, time.Since(started), 3*time.Second+options.Latency,
					"another repository waited behind the crowd")
				crowd.Wait()
			})
		})
	}
}

func TestOneRepositorysHungBlobsLeaveSlotsForOthers(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		time.AfterFunc(20*time.Second, r.Up.Inject(fault{Match: match{Path: "/app/"}, Hang: true}))
		var stuck sync.WaitGroup
		for range 100 {
			blob := r.Up.AddBlob("app", kib)
			stuck.Go(func() { open(r, blob).Finish() })
		}
		time.Sleep(time.Second)
		started := time.Now()
		r.Pull("other", "v1", r.Up.AddImage("other", "v1", kib))
		require.Zero(t, time.Since(started))
		stuck.Wait()
	})
}

func TestClientsOfAnOversizeLayerTakeNoSlots(t *testing.T) {
	options := rig.Options{MaxSize: mib, Configure: func(c *upstream.Config) { c.Upstreams[0].MaxRequests = 4 }}
	rig.InVirtualTime(t, options, func(_ *testing.T, r *rig.Rig) {
		oversize := r.Up.AddBlob("app", 2*mib)
		var slow []*rig.Reply
		for range 10 {
			slow = append(slow, open(r, oversize).Take(kib))
		}
		r.Pull("app", "v1", r.Up.AddImage("app", "v1", kib))
		for _, reply := range slow {
			r.Want(reply.Finish(), oversize.Digest)
		}
	})
}
