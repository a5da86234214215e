//go:build e2e

package e2e

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/preflight"
)

func TestListIsWarmedOnceAndHeldEverywhere(t *testing.T) {
	t.Parallel()
	f := startFleet(t, registrytest.Options{}, 3, "--tag-ttl=0s")
	image := f.up.AddImage("app", "", mib)
	unwanted := f.up.AddPlatformImage("app", "", "linux/arm64", mib)
	f.up.AddIndex("app", "v1", image, unwanted)
	require.Equal(t, http.StatusCreated, f.replicas[0].edit(http.MethodPut, "warmlists/base", "up.test/app:v1"))
	for _, r := range f.replicas {
		require.EqualValues(t, 1, r.list("base").Revision)
	}
	f.replicas[1].requireReady("base")
	for _, r := range f.replicas {
		require.FileExists(t, rig.BlobFile(r.dir, image.Layers[0].Digest))
	}
	require.Equal(t, 1, f.up.Count(match{Path: "/manifests/v1"}))
	require.EqualValues(t, mib+image.Config.Size+unwanted.Config.Size, f.up.BytesSent(match{Path: "/blobs/"}))

	moved := f.up.AddImage("app", "v1", mib)
	f.up.ResetCounts()
	require.Equal(t, http.StatusAccepted, f.replicas[2].edit(http.MethodPost, "warmlists/base/refresh", ""))
	f.replicas[0].requireReady("base")
	require.Equal(t, 1, f.up.Count(match{Path: "/manifests/v1"}))
	outdated := f.replicas[1].edit(http.MethodPut, "warmlists/base", "up.test/app:v2", "If-Match", `"7"`)
	require.Equal(t, http.StatusPreconditionFailed, outdated)

	// The replica whose turn it is goes, and one joins in an outage.
	f.up.Stop()
	f.replicas[2].Kill()
	joined := f.add()
	joined.requireReady("base")
	f.replicas[0].Kill()
	f.replicas[1].Kill()
	joined.Pull("app", "v1", moved)
}

func TestFleetRefreshesOnceAndAllSeeTheVerdict(t *testing.T) {
	t.Parallel()
	f := startFleet(t, registrytest.Options{}, 3)
	image := f.up.AddImage("app", "v1", 100)
	f.replicas[0].edit(http.MethodPut, "warmlists/base?refresh=1s", "up.test/app:v1")
	f.replicas[0].requireReady("base")
	rig.Eventually(t, "there have been some refreshes", func() bool {
		return f.up.Count(match{Path: "/manifests/v1"}) >= 4
	})
	require.Zero(t, f.replicas[1].Metric("larder_upstream_requests_total"))
	require.Zero(t, f.replicas[2].Metric("larder_upstream_requests_total"))
	f.replicas[0].Kill()
	f.up.Delete("app", "v1")
	for _, r := range f.replicas[1:] {
		rig.Eventually(t, "the deletion shows", func() bool {
			return r.list("base").Images[0].Verdict == preflight.ManifestUnknown
		})
		r.requireReady("base")
		r.Pull("app", "v1", image)
	}
}

func TestRedisIsNeverTheOnlyCopy(t *testing.T) {
	for _, end := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(end.String(), func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, registrytest.Options{}, 1)
			image := f.up.AddImage("app", "v1", 1000)
			first, lone := f.replicas[0], f.add("--redis-url=")
			for _, name := range []string{"kept", "deleted"} {
				require.Equal(t, http.StatusCreated, lone.edit(http.MethodPut, "warmlists/"+name, "up.test/app:v1"))
			}
			lone.Kill()
			lone.start("--redis-url=redis://127.0.0.1:" + f.redisPort)
			rig.Eventually(t, "the lone server's lists are the fleet's", func() bool {
				return first.list("deleted").State == warmers.Ready
			})
			lone.Kill()
			require.Equal(t, http.StatusNoContent, first.edit(http.MethodDelete, "warmlists/deleted", ""))

			signal(t, f.redis, end)
			first.Pull("app", "v1", image)
			first.Pull("app", "cold", f.up.AddImage("app", "cold", mib))
			require.Equal(t, http.StatusServiceUnavailable, first.edit(http.MethodPut, "warmlists/new", "up.test/app:v1"))
			require.Equal(t, http.StatusServiceUnavailable, first.edit(http.MethodDelete, "warmlists/kept", ""))
			first.requireReady("kept")

			// The replica that missed the deletion is the first to reach the empty Redis.
			f.redis.Kill()
			signal(t, first.Process, syscall.SIGSTOP)
			startRedis(t, f.redisPort)
			lone.start("--redis-url=redis://127.0.0.1:" + f.redisPort).requireReady("deleted")
			signal(t, first.Process, syscall.SIGCONT)
			f.add()
			for _, r := range f.replicas {
				rig.Eventually(t, "the lists are as they were", func() bool {
					return r.list("kept").State == warmers.Ready && r.list("deleted").Name == ""
				})
			}
		})
	}
}

func TestEveryKindOfRedis(t *testing.T) {
	t.Parallel()
	cert, key, err := authority.Issue("127.0.0.1")
	require.NoError(t, err)
	secure, master, sentinel, shard := freePort(), freePort(), freePort(), freePort()
	startRedis(t, "0", "--tls-port", secure, "--tls-auth-clients", "no", "--requirepass", "s3cret",
		"--tls-cert-file", rig.File(t, string(cert)), "--tls-key-file", rig.File(t, string(key)))
	startRedis(t, master)
	sentinelConfig := "bind 127.0.0.1\nport " + sentinel + "\nsentinel monitor main 127.0.0.1 " + master + " 1\n"
	rig.Start(t, "redis-server", rig.File(t, sentinelConfig), "--sentinel")
	startRedis(t, shard, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1")
	run(t, "redis-cli", "-p", shard, "cluster", "addslotsrange", "0", "16383")
	for _, args := range [][]string{
		{
			"--redis-url=rediss://127.0.0.1:" + secure,
			"--redis-password-file=" + rig.File(t, "s3cret\n"),
			"--redis-ca=" + rig.File(t, string(authority.PEM())),
		},
		{"--redis-url=redis+sentinel://127.0.0.1:" + sentinel + "?master_name=main"},
		{"--redis-url=redis+cluster://127.0.0.1:" + shard},
	} {
		f := startFleet(t, registrytest.Options{}, 2, args...)
		f.up.AddImage("app", "v1", 1000)
		require.Equal(t, http.StatusCreated, f.replicas[0].edit(http.MethodPut, "warmlists/base", "up.test/app:v1"))
		f.replicas[1].requireReady("base")
		require.Zero(t, f.replicas[1].Metric("larder_upstream_requests_total"))
	}
}

func TestS3(t *testing.T) {
	t.Parallel()
	s3, flag, files := startS3(t)
	f := startFleet(t, registrytest.Options{}, 0, flag, "--max-size=24MiB")
	add := func() *replica {
		r := f.add()
		rig.Eventually(t, "the object store answers", func() bool { return r.Metric("larder_object_store_up") == 1 })
		return r
	}
	add()
	add()
	images := map[string]registrytest.Image{}
	for _, tag := range []string{"a", "b", "c"} {
		images[tag] = f.up.AddImage("app", tag, 10*mib, 0, mib)
	}
	f.replicas[0].edit(http.MethodPut, "warmlists/base", "up.test/app:a\nup.test/app:b\nup.test/app:c")
	f.replicas[1].requireReady("base")
	for _, r := range f.replicas {
		r.Kill()
	}
	f.redis.Kill()
	f.up.Stop()
	empty := add()
	for tag, image := range images {
		empty.Pull("app", tag, image)
	}

	require.NoError(t, f.up.Resume())
	layer := images["a"].Layers[2]
	object := "/larder/content/sha256/" + layer.Digest.Encoded() + "/data"
	require.Less(t, files.Open(http.MethodPut, object, string(make([]byte, mib))).Finish().Status, 300)
	empty = add()
	if reply := empty.Get(rig.BlobPath("app", layer.Digest)); reply.Status == http.StatusOK && reply.Err == nil {
		empty.Want(reply, layer.Digest)
	}
	empty.PullBlob("app", layer)
	require.Equal(t, 1.0, empty.Metric("larder_wrong_copies_total", `source="object-store"`))
	rig.Eventually(t, "the object is repaired", func() bool {
		return oci.DigestOf(files.Get(object).Body) == layer.Digest
	})

	unpinned := f.up.AddBlob("app", mib)
	empty.PullBlob("app", unpinned)
	stored := func(b registrytest.Blob) bool {
		return files.Head("/larder/content/sha256/"+b.Digest.Encoded()+"/data").Status == http.StatusOK
	}
	rig.Eventually(t, "a pulled blob is uploaded", func() bool { return stored(unpinned) })
	sweeper := f.add("--redis-url=", "--object-store-max-size=1MiB")
	rig.Eventually(t, "the store is swept", func() bool { return sweeper.Metric("larder_object_store_used_bytes") > 0 })
	require.True(t, stored(layer) && !stored(unpinned))

	signal(t, s3, syscall.SIGSTOP)
	empty.Pull("app", "b", images["b"])
	require.Zero(t, empty.Metric("larder_object_store_up"))
	signal(t, s3, syscall.SIGCONT)
	rig.Eventually(t, "the object store is back", func() bool { return empty.Metric("larder_object_store_up") == 1 })
}
