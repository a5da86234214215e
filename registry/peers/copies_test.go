package peers_test

import (
	"bytes"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/storage"
)

const blobSize = 256 << 10

// startPull returns once the headers of a blob have come.
func (r *replica) startPull(blob registrytest.Blob) *rig.Reply {
	return r.client.Open(http.MethodGet, rig.BlobPath("app", blob.Digest), "")
}

// stallHalfway stops the upstream's responses in the middle of a blob.
func (c *cluster) stallHalfway(blob registrytest.Blob) (resume func()) {
	return c.up.Inject(registrytest.Fault{Match: registrytest.Match{Path: string(blob.Digest)}, StallAt: blob.Size / 2})
}

// corrupt replaces a file's bytes and keeps its size.
func corrupt(t *testing.T, file string) {
	t.Helper()
	require.NoError(t, os.Chmod(file, 0o600))
	require.NoError(t, os.WriteFile(file, bytes.Repeat([]byte("x"), blobSize), 0o600))
}

func TestReplicasFollowOneGrowingDownload(t *testing.T) {
	c := newCluster(t)
	all := []*replica{c.start(options{}), c.start(options{}), c.start(options{})}
	c.meet(all...)
	blob := c.up.AddBlob("app", blobSize)
	resume := c.stallHalfway(blob)

	var pulls []*rig.Reply
	for _, r := range all {
		pull := r.startPull(blob).Take(blobSize / 4)
		require.NoError(t, pull.Err, "bytes flow before the download ends")
		pulls = append(pulls, pull)
	}
	resume()

	for i, pull := range pulls {
		all[i].client.Want(pull.Finish(), blob.Digest)
	}
	require.Equal(t, 1, c.downloads(blob))
	require.EqualValues(t, blobSize, all[2].metric(t, "larder_copied_bytes"))
	rig.Eventually(t, "the lease is released", func() bool {
		return !c.redis.Exists("{test}:1:download:" + string(blob.Digest))
	})
}

func TestFollowerFinishesWhenTheDownloadingReplicaStops(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	blob := c.up.AddBlob("app", blobSize)
	resume := c.stallHalfway(blob)
	a.startPull(blob)
	pull := b.startPull(blob).Take(blobSize / 4)

	a.stop()
	resume()
	c.expireLeases()

	b.client.Want(pull.Finish(), blob.Digest)
	requests := c.up.Requests(registrytest.Match{Method: http.MethodGet, Path: string(blob.Digest)})
	require.NotEmpty(t, requests[len(requests)-1].Header.Get("Range"), "it resumes where the copy ended")
}

func TestLeaseOfADeadReplicaDoesNotBlockAPull(t *testing.T) {
	c := newCluster(t)
	a, dead := c.pair(options{})
	dead.cutOff.Store(true)
	blob := c.up.AddBlob("app", blobSize)
	require.NoError(t, a.Redis.Seize(t.Context(), "download:"+string(blob.Digest), dead.Self, time.Hour))

	a.client.PullBlob("app", blob)

	require.Empty(t, a.Answering())
}

func TestWrongBytesFromAPeerAreNeverServedAndAreReplaced(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	blob := c.up.AddBlob("app", blobSize)
	a.client.PullBlob("app", blob)
	corrupt(t, rig.BlobFile(a.dataDir, blob.Digest))

	b.pullUntilComplete(t, blob)

	require.EqualValues(t, 1, b.metric(t, "larder_wrong_copies"))
	rig.Eventually(t, "the peer has dropped its file", func() bool { return a.Store.Usage().Damaged == 1 })
}

// pullUntilComplete retries as a client does, and requires that no complete response has wrong bytes.
func (r *replica) pullUntilComplete(t *testing.T, blob registrytest.Blob) {
	t.Helper()
	var reply *rig.Reply
	rig.Eventually(t, "a pull is complete", func() bool {
		reply = r.startPull(blob).Finish()
		return reply.Status == http.StatusOK && reply.Err == nil
	})
	r.client.Want(reply, blob.Digest)
}

func TestPrivateCopyIsNotServedToAnAnonymousClient(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	blob := registrytest.GenerateBlob(1, 1000)
	require.NoError(t, a.Store.Put(blob.Digest, blob.Bytes(), storage.Holding{Repo: rig.Repo("app")}))

	require.Equal(t, http.StatusNotFound, b.startPull(blob).Finish().Status)
}

func TestOfferHidesTheNamesOfOtherRepositories(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	blob := registrytest.GenerateBlob(1, 1000)
	require.NoError(t, a.Store.Put(blob.Digest, blob.Bytes(), storage.Holding{Repo: rig.Repo("one")}))
	require.True(t, a.Store.Hold(blob.Digest, storage.Holding{Repo: rig.Repo("two")}))

	anyHolding := func(storage.Holding) bool { return true }
	found := b.Find(t.Context(), mirror.Want{Repo: rig.Repo("app"), Digest: blob.Digest, Accept: anyHolding})

	require.NotNil(t, found)
	require.Equal(t, []storage.Holding{{Repo: rig.Repo("")}}, found.Holdings)
}

func TestOneReplicaAsksTheUpstreamForATag(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	image := c.up.AddImage("app", "v1", 1000)
	a.client.Pull("app", "v1", image)

	c.up.ResetCounts()
	b.client.Pull("app", "v1", image)

	require.Zero(t, c.up.Count(registrytest.Match{}))
}

func TestForgottenTagIsAskedForAgain(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	a.client.Pull("app", "v1", c.up.AddImage("app", "v1", 1000))
	moved := c.up.AddImage("app", "v1", 1000)

	a.ForgetTag(t.Context(), rig.Repo("app"), "v1")

	b.client.Pull("app", "v1", moved)
}

func TestTagIsRecalledFromAPeerWhileTheUpstreamIsDown(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	image := c.up.AddImage("app", "v1", 1000)
	a.client.Pull("app", "v1", image)

	a.ForgetTag(t.Context(), rig.Repo("app"), "v1")
	c.up.Inject(registrytest.Fault{Status: http.StatusServiceUnavailable})

	b.client.Pull("app", "v1", image)
}
