package registry_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

// timeToPull is for tests in virtual time.
func timeToPull(r *rig.Rig, blob registrytest.Blob) time.Duration {
	started := time.Now()
	r.PullBlob("app", blob)
	return time.Since(started)
}

// namedLayer is a layer whose manifest the mirror has seen.
func namedLayer(r *rig.Rig, size int64) registrytest.Blob {
	image := r.Up.AddImage("app", "v1", size)
	r.Want(r.Get(v1), image.Digest)
	r.PullBlob("app", image.Config)
	r.Up.ResetCounts()
	return image.Layers[0]
}

func TestColdLayerOnEachKindOfLink(t *testing.T) {
	const size = 32 * mib
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		link         upConfig
		overDirect   float64
		mostRequests int
	}{
		"slow answers":                   {upConfig{Latency: time.Second, Bandwidth: 32 * mib}, 1.01, 1},
		"a full link":                    {upConfig{Latency: 20 * ms, Bandwidth: 16 * mib}, 1.01, 6},
		"a slow and distant link":        {upConfig{Latency: 300 * ms, Bandwidth: mib}, 1.01, 5},
		"a fast and distant link":        {upConfig{Latency: 150 * ms, Bandwidth: 64 * mib}, 1.1, 3},
		"slow connections":               {upConfig{Latency: 40 * ms, ConnBandwidth: 4 * mib}, 0.2, 24},
		"slow connections, slow answers": {upConfig{Latency: time.Second, ConnBandwidth: mib}, 0.3, 12},
		"room for four connections":      {upConfig{Latency: 40 * ms, ConnBandwidth: 2 * mib, Bandwidth: 8 * mib}, 0.3, 24},
	} {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{Upstream: c.link}, func(t *testing.T, r *rig.Rig) {
				oneConnection := c.link.ConnBandwidth
				if oneConnection == 0 {
					oneConnection = c.link.Bandwidth
				}
				direct := c.link.Latency.Seconds() + size/float64(oneConnection)

				took := timeToPull(r, namedLayer(r, size))
				t.Logf("%.3fx a direct pull's time, %d requests, %d bytes in vain",
					took.Seconds()/direct, r.Up.Count(match{}), r.Up.BytesSent(match{})-size)
				require.Less(t, took.Seconds()/direct, c.overDirect)
				require.LessOrEqual(t, r.Up.Count(match{}), c.mostRequests)
				require.Less(t, r.Up.BytesSent(match{}), int64(size+size/200))
			})
		})
	}
}

func TestFirstRequestToAnUpstreamAsksForTheWholeBlob(t *testing.T) {
	link := upConfig{Latency: time.Second, Bandwidth: 32 * mib}
	rig.InVirtualTime(t, rig.Options{Upstream: link}, func(t *testing.T, r *rig.Rig) {
		require.LessOrEqual(t, timeToPull(r, r.Up.AddBlob("app", 32*mib)), 2*time.Second)
		require.Equal(t, 1, r.Up.Count(match{}))
	})
}

func TestFullLinkIsRememberedAndTriedAgainLater(t *testing.T) {
	link := upConfig{Latency: 20 * time.Millisecond, Bandwidth: 16 * mib}
	rig.InVirtualTime(t, rig.Options{Upstream: link}, func(t *testing.T, r *rig.Rig) {
		requests := func() int {
			r.PullBlob("app", namedLayer(r, 16*mib))
			return r.Up.Count(match{})
		}
		require.Greater(t, requests(), 1)
		require.Equal(t, 1, requests())
		time.Sleep(2 * time.Minute)
		require.Greater(t, requests(), 1)
	})
}

func TestConnectionsThatHelpedAreOpenedAtOnceTheNextTime(t *testing.T) {
	link := upConfig{Latency: 200 * time.Millisecond, ConnBandwidth: mib}
	rig.InVirtualTime(t, rig.Options{Upstream: link}, func(t *testing.T, r *rig.Rig) {
		first := timeToPull(r, namedLayer(r, 16*mib))
		second := timeToPull(r, namedLayer(r, 16*mib))
		require.Less(t, second, first*3/4)
		require.Equal(t, int64(16*mib), r.Up.BytesSent(match{}))
	})
}

func TestRestArrivesBehindAStalledConnection(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		layer := largeLayer(r)
		release := r.Up.Inject(fault{StallAt: 32 * kib})
		reply := open(r, layer).Take(kib)
		rig.Eventually(t, "the rest arrives", func() bool { return r.Up.BytesSent(match{}) > 23*mib })
		release()
		r.Want(reply.Finish(), layer.Digest)
		require.InDelta(t, layer.Size, r.Up.BytesSent(match{}), 32*kib, "only what was on its way is lost")
	})
}

func TestIdleConnectionTakesOverFromASlowOne(t *testing.T) {
	for name, f := range map[string]fault{
		"slow":       {Trickle: 10 * time.Microsecond, TrickleAt: 20 * mib, Times: 1},
		"stalled":    {StallAt: 20*mib + 1, Times: 1},
		"unanswered": {Hang: true, Every: 5, Times: 1},
	} {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{Upstream: upConfig{ConnBandwidth: 8 * mib}}, func(t *testing.T, r *rig.Rig) {
				layer := largeLayer(r)
				r.Up.Inject(f)
				require.Less(t, timeToPull(r, layer), 3*time.Second)
				require.Equal(t, 1, r.Up.FaultsStruck())
			})
		})
	}
}

func TestWholeBlobGoesOnOverItsConnectionWhereRangeTurnsOutToBeIgnored(t *testing.T) {
	link := upConfig{Latency: 40 * time.Millisecond, ConnBandwidth: 4 * mib, Quirks: quirks{IgnoreRange: true}}
	rig.InVirtualTime(t, rig.Options{Upstream: link}, func(t *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", 16*mib)
		require.Less(t, timeToPull(r, blob), 4100*time.Millisecond)
		require.Equal(t, 2, r.Up.Count(match{}))
		require.Less(t, r.Up.BytesSent(match{}), blob.Size+mib/4)
	})
}
