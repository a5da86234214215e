//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

func TestFleetAsksTheUpstreamOnce(t *testing.T) {
	t.Parallel()
	f := startFleet(t, registrytest.Options{Bandwidth: 32 * mib}, 3)
	image := f.up.AddImage("app", "v1", 9*mib, mib)
	var nodes sync.WaitGroup
	for i := range 12 {
		nodes.Go(func() { f.replicas[i%3].Pull("app", "v1", image) })
	}
	nodes.Wait()
	require.EqualValues(t, 10*mib+image.Config.Size, f.up.BytesSent(match{Path: "/blobs/"}))
	require.Equal(t, 1, f.up.Count(match{Path: "/manifests/"}))

	signal(t, f.redis, syscall.SIGSTOP)
	f.up.Stop()
	f.add().Terminate() // It starts with neither in reach.
	for _, r := range f.replicas[:3] {
		r.Pull("app", "v1", image)
	}
}

func TestClientsOutlastTheDownloadingReplica(t *testing.T) {
	for _, end := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(end.String(), func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, registrytest.Options{}, 3)
			blob := f.up.AddImage("app", "v1", 3*mib).Layers[0]
			release := f.up.Inject(fault{StallAt: 2 * mib, Times: 1})
			var replies []*rig.Reply
			for _, r := range f.replicas {
				replies = append(replies, r.Open(http.MethodGet, rig.BlobPath("app", blob.Digest), "").Take(2*mib))
			}
			require.Equal(t, 1, f.up.Count(match{Path: "/blobs/"}))
			f.up.ResetCounts()
			signal(t, f.replicas[0].Process, end)
			for _, reply := range replies[1:] {
				f.replicas[1].Want(reply.Finish(), blob.Digest)
			}
			require.EqualValues(t, mib, f.up.BytesSent(match{}), "one replica fetches the rest, and only that")
			release()
			if end == syscall.SIGSTOP {
				signal(t, f.replicas[0].Process, syscall.SIGCONT)
				f.replicas[0].Want(replies[0].Finish(), blob.Digest)
				f.awaitMembers(f.replicas...)
			}
		})
	}
}

func TestPeerWithWrongBytesIsFoundOut(t *testing.T) {
	t.Parallel()
	f := startFleet(t, registrytest.Options{}, 2)
	rotten, other := f.replicas[0], f.replicas[1]
	image := f.up.AddImage("app", "v1", mib)
	layer := image.Layers[0]
	rotten.Pull("app", "v1", image)
	require.NoError(t, os.WriteFile(rig.BlobFile(rotten.dir, layer.Digest), make([]byte, mib), 0o600))
	require.NoError(t, os.WriteFile(rig.BlobFile(rotten.dir, image.Digest), make([]byte, len(image.Body)), 0o600))
	other.Want(other.Get(rig.ManifestPath("app", "v1")), image.Digest)
	if reply := other.Get(rig.BlobPath("app", layer.Digest)); reply.Status == http.StatusOK && reply.Err == nil {
		other.Want(reply, layer.Digest)
	}
	other.Pull("app", "v1", image)
	require.GreaterOrEqual(t, other.Metric("larder_wrong_copies_total", `source="peer"`), 2.0)
	rig.Eventually(t, "the peer drops its copies", func() bool { return rotten.Metric("larder_store_damaged_total") == 2 })
	rotten.Pull("app", "v1", image)
}

func TestPrivateImageStaysPrivateOnEveryReplica(t *testing.T) {
	t.Parallel()
	config := rig.File(t, "credentials: [{name: team, upstream: up.test, username: owner, "+
		"password-file: "+rig.File(t, "pw")+"}]")
	f := startFleet(t, registrytest.Options{Auth: registrytest.Bearer}, 2, "--client-credentials", "--config="+config)
	f.up.SetAccount("owner", "pw", "secret")
	f.up.SetAccount("neighbour", "pw", "theirs")
	image := f.up.AddImage("secret", "v1", mib)
	layer := image.Layers[0]
	f.up.PutImage("theirs", "bait", "linux/amd64", layer)
	f.up.Delete("theirs", string(layer.Digest))
	first := f.replicas[0]
	owner := first.tokenFor("secret", "owner", "pw")
	neighbour := first.tokenFor("theirs", "neighbour", "pw")
	first.With("Authorization", owner).Pull("secret", "v1", image)
	requirePrivate := func(r *replica) {
		r.With("Authorization", neighbour).Get(rig.ManifestPath("theirs", "bait"))
		for _, token := range []string{neighbour, r.tokenFor("secret", "", ""), r.tokenFor("secret", "owner", "guess")} {
			for _, path := range []string{
				rig.BlobPath("secret", layer.Digest),
				rig.BlobPath("theirs", layer.Digest),
				rig.ManifestPath("secret", "v1"),
				rig.ManifestPath("secret", image.Digest),
			} {
				require.GreaterOrEqual(t, r.Get(path, "Authorization", token).Status, 400, path)
			}
		}
		require.Equal(t, http.StatusUnauthorized, r.Admin.Get("/peer/v1/content/"+string(layer.Digest)).Status)
	}
	requirePrivate(f.replicas[1])
	created := first.edit(http.MethodPut, "warmlists/base?credentials=team", "up.test/secret:v1")
	require.Equal(t, http.StatusCreated, created)
	first.requireReady("base")
	f.up.Stop()
	f.add().requireReady("base")
	for _, r := range f.replicas {
		r.With("Authorization", owner).Pull("secret", "v1", image)
		requirePrivate(r)
	}
	stranger := f.add("--cluster-key-file=" + rig.File(t, "another-key-than-the-fleets"))
	token := stranger.tokenFor("secret", "owner", "pw")
	reply := stranger.Get(rig.BlobPath("secret", layer.Digest), "Authorization", token)
	require.Equal(t, http.StatusBadGateway, reply.Status)
	require.Contains(t, stranger.Output.String(), "another cluster key")
}

func TestRateLimitsAndPurgesAreShared(t *testing.T) {
	t.Parallel()
	f := startFleet(t, registrytest.Options{}, 3)
	image := f.up.AddImage("app", "v1", 1000)
	for _, r := range f.replicas[1:] {
		r.Pull("app", "v1", image)
	}
	away := f.replicas[2]
	away.Terminate()
	require.NoError(t, away.Wait())
	require.Equal(t, http.StatusOK, f.replicas[0].edit(http.MethodDelete, "cache/images?reference=up.test/app:v1", ""))
	require.NoFileExists(t, rig.BlobFile(f.replicas[1].dir, image.Layers[0].Digest))
	away.start()
	rig.Eventually(t, "the replica that was away purges too", func() bool {
		return away.Metric("larder_store_blobs") == 0
	})

	f.up.Inject(fault{Status: 429, RetryAfter: "3600", Times: 1})
	require.Equal(t, http.StatusTooManyRequests, f.replicas[0].Head(rig.ManifestPath("app", "v1")).Status)
	var n int
	rig.Eventually(t, "another replica holds back", func() bool {
		f.up.ResetCounts()
		n++
		reply := away.Head(rig.ManifestPath("app", fmt.Sprint(n)))
		return reply.Status == http.StatusTooManyRequests && f.up.Count(match{}) == 0
	})
	away.Pull("other", "v1", f.up.AddImage("other", "v1", 100))
}

func TestRollingRestartBehindALoadBalancerFailsNoPull(t *testing.T) {
	upstream, front := "127.0.0.1:"+freePort(), freePort()
	f := startFleet(t, registrytest.Options{}, 3,
		"--upstream=loadtest.test=http://"+upstream, "--drain-delay=1s", "--max-size=48MiB")
	var servers strings.Builder
	config := "defaults\n mode tcp\n timeout connect 1s\n timeout client 1m\n timeout server 1m\n" +
		"listen larder\n bind 127.0.0.1:" + front + "\n option httpchk GET /readyz\n"
	for i, r := range f.replicas {
		adminPort := r.Admin.URL[strings.LastIndexByte(r.Admin.URL, ':')+1:]
		fmt.Fprintf(&servers, " server r%d %s check port %s inter 200ms fall 1 rise 1\n",
			i, strings.TrimPrefix(r.URL, "http://"), adminPort)
	}
	balancer := rig.Start(t, "haproxy", "-db", "-f", rig.File(t, config+servers.String()))
	awaitPort(t, front)
	load := rig.Start(t, "larder", "loadtest", "--scenario=churn", "--allow-churn",
		"--target=http://127.0.0.1:"+front, "--upstream-listen="+upstream,
		"--image-size=2MiB", "--nodes=8", "--duration=12s")
	for _, r := range f.replicas {
		rig.Eventually(t, "the replica is under load", func() bool { return r.Metric("larder_requests_total") > 100 })
		r.Terminate()
		require.NoError(t, r.Wait())
		r.start()
		rig.Eventually(t, "the replica is under load again", func() bool { return r.Metric("larder_requests_total") > 100 })
	}
	require.NoError(t, load.Wait(), "%s\n%s", load.Output, balancer.Output)
	t.Log(load.Output)
}
