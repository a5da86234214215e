package registry_test

import (
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

func TestDataFolderStaysWithinItsLimitUnderChurn(t *testing.T) {
	const limit = 4 * mib
	r := start(t, rig.Options{MaxSize: limit})
	random := rand.New(rand.NewPCG(1, 2))
	var blobs []registrytest.Blob
	for range 60 {
		blobs = append(blobs, r.Up.AddBlob("app", 1+random.Int64N(mib)))
	}
	// Pulls pause for each measurement, since a walk of a changing folder could
	// count a file together with the one that took its place.
	for range 25 {
		release := r.Up.Inject(fault{StallAt: 100 * kib})
		picks := random.Perm(len(blobs))[:8]
		replies := make([]*rig.Reply, len(picks))
		var clients sync.WaitGroup
		for i, pick := range picks {
			clients.Go(func() { replies[i] = open(r, blobs[pick]) })
		}
		clients.Wait()
		require.LessOrEqual(t, rig.FolderSize(r.Dir), int64(limit))
		release()
		for i, pick := range picks {
			r.Want(replies[i].Finish(), blobs[pick].Digest)
		}
		require.LessOrEqual(t, rig.FolderSize(r.Dir), int64(limit))
	}
	require.Positive(t, r.Store.Usage().Evictions)
}

func TestLayerLargerThanTheCachePullsAndEvictsNothing(t *testing.T) {
	r := start(t, rig.Options{MaxSize: 2 * mib})
	small := r.Up.AddBlob("app", mib)
	r.PullBlob("app", small)
	r.Up.Inject(fault{CutAt: 3 * mib, Times: 2})
	r.PullBlob("app", r.Up.AddBlob("app", 5*mib))
	require.Contains(t, r.Logs.String(), `"no room for 5.0 MiB: the limit is 2.0 MiB"`)
	r.Up.Stop()
	r.PullBlob("app", small)
}

func TestLeastRecentlyUsedGoesFirstAcrossRestarts(t *testing.T) {
	r := start(t, rig.Options{MaxSize: 4 * mib})
	a, b, c := r.Up.AddBlob("app", mib), r.Up.AddBlob("app", mib), r.Up.AddBlob("app", mib)
	for _, blob := range []registrytest.Blob{a, b, c, a} {
		r.PullBlob("app", blob)
	}
	r.Restart()
	r.PullBlob("app", r.Up.AddBlob("app", mib))
	require.NoFileExists(t, rig.BlobFile(r.Dir, b.Digest))
	require.FileExists(t, rig.BlobFile(r.Dir, a.Digest))
	require.FileExists(t, rig.BlobFile(r.Dir, c.Digest))
}

func TestBlobBeingReadIsNotEvicted(t *testing.T) {
	r := start(t, rig.Options{MaxSize: 40 * mib})
	blob := r.Up.AddBlob("app", 32*mib)
	r.PullBlob("app", blob)
	reader := pauseInside(r, blob)
	r.PullBlob("app", r.Up.AddBlob("app", 10*mib))
	require.FileExists(t, rig.BlobFile(r.Dir, blob.Digest))
	r.Want(reader.Finish(), blob.Digest)
}

func TestClientsThatArriveTogetherShareALayerLargerThanTheCache(t *testing.T) {
	for name, link := range map[string]upConfig{
		"no limit":      {},
		"a slow link":   {Bandwidth: 4 * mib, Latency: 50 * time.Millisecond},
		"Range ignored": {Quirks: quirks{IgnoreRange: true}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{MaxSize: 2 * mib, Upstream: link}, func(t *testing.T, r *rig.Rig) {
				blob := r.Up.AddBlob("app", 12*mib)
				var clients sync.WaitGroup
				for range 4 {
					clients.Go(func() { r.PullBlob("app", blob) })
					time.Sleep(250 * time.Millisecond)
				}
				clients.Wait()
				require.Equal(t, 2, r.Up.Count(match{}), "one request learns the size, and one brings the layer")
				require.Less(t, r.Up.BytesSent(match{}), blob.Size+mib/4)
			})
		})
	}
}

func TestSharedStreamOutlastsAStalledClientAndOneThatLeaves(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{MaxSize: 2 * mib}, func(t *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", 12*mib)
		leaving := open(r, blob).Take(kib)
		stalled := open(r, blob).Take(mib)
		reading := open(r, blob).Take(kib)
		require.NoError(t, leaving.Stream.Close())

		started := time.Now()
		r.Want(reading.Finish(), blob.Digest)
		require.Less(t, time.Since(started), 4*time.Second)
		r.Want(stalled.Finish(), blob.Digest)
		require.Less(t, r.Up.BytesSent(match{}), 2*blob.Size, "it went on from where it was")
	})
}

func TestClientThatIsLeftBehindGoesOnDuringABackOff(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{MaxSize: 2 * mib}, func(t *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", 12*mib)
		stalled := open(r, blob).Take(kib)
		r.PullBlob("app", blob)

		limited := r.Up.AddBlob("app", kib)
		r.Up.Inject(fault{Match: gets(limited), Status: http.StatusTooManyRequests, RetryAfter: "60"})
		require.Equal(t, http.StatusTooManyRequests, open(r, limited).Finish().Status)
		r.Want(stalled.Finish(), blob.Digest)
	})
}

func TestLateClientOfALayerLargerThanTheCacheGetsANewStream(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{MaxSize: 2 * mib}, func(_ *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", 12*mib)
		early := open(r, blob).Take(10 * mib)
		r.PullBlob("app", blob)
		r.Want(early.Finish(), blob.Digest)
	})
}

func TestCorruptSharedStreamFailsEveryClient(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{MaxSize: 2 * mib}, func(t *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", 4*mib)
		heal := r.Up.Inject(fault{CorruptAt: 3 * mib})
		for _, reply := range []*rig.Reply{open(r, blob), open(r, blob)} {
			require.ErrorIs(t, reply.Finish().Err, io.ErrUnexpectedEOF)
		}
		require.Less(t, r.Up.BytesSent(match{}), 2*blob.Size, "they shared it")
		heal()
		r.PullBlob("app", blob)
	})
}
