package registry_test

import (
	"math/rand/v2"
	"sync"
	"testing"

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
