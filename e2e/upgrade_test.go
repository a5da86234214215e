//go:build e2e

package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/preflight"
)

const (
	released = "larder-released"
	current  = "larder"
)

// switchTo restarts a replica, on the same folder and ports, as another program.
func (r *replica) switchTo(program string) {
	r.Terminate()
	require.NoError(r.t, r.Wait())
	r.command[0] = program
	r.start()
}

func startReleasedFleet(t *testing.T, count int, args ...string) *fleet {
	f := startFleet(t, registrytest.Options{}, 0, args...)
	for range count {
		r := f.newReplica()
		r.command[0] = released
		f.replicas = append(f.replicas, r.start())
	}
	f.awaitMembers(f.replicas...)
	return f
}

func TestRollingUpgradeFromTheLastRelease(t *testing.T) {
	t.Parallel()
	t.Run("folder", func(t *testing.T) { upgradeOneByOne(t, "--object-store=file://"+t.TempDir()) })
	t.Run("S3", func(t *testing.T) {
		_, objects, _ := startS3(t)
		upgradeOneByOne(t, objects)
	})
}

func upgradeOneByOne(t *testing.T, objects string) {
	f := startReleasedFleet(t, 3, objects, "--tag-ttl=0s")
	gone := f.up.AddImage("gone", "v1", mib)
	require.Equal(t, http.StatusCreated, f.replicas[0].edit(http.MethodPut, "warmlists/kept", "up.test/gone:v1"))
	f.replicas[0].requireReady("kept")
	f.up.Delete("gone", "v1")

	// In this order, the replica that leads the new ones changes at each step.
	for _, upgraded := range []int{2, 1, 0} {
		f.replicas[upgraded].switchTo(current)
		f.awaitMembers(f.replicas...)
		for _, editor := range f.replicas {
			requireEditsReachAll(t, f, editor)
			editor.requireReady("kept")
			editor.Pull("gone", "v1", gone)
		}
	}

	// A replica with an empty disk gets all from the object store that the release began.
	for _, r := range f.replicas {
		r.Kill()
	}
	f.redis.Kill()
	f.up.Stop()
	f.add().Pull("gone", "v1", gone)
}

// requireEditsReachAll creates, refreshes and deletes a list through one replica.
func requireEditsReachAll(t *testing.T, f *fleet, editor *replica) {
	t.Helper()
	f.up.AddImage("app", "v1", 1000)
	require.Equal(t, http.StatusCreated, editor.edit(http.MethodPut, "warmlists/edited", "up.test/app:v1"))
	editor.requireReady("edited")

	moved := f.up.AddImage("app", "v1", 1000)
	require.Equal(t, http.StatusAccepted, editor.edit(http.MethodPost, "warmlists/edited/refresh", ""))
	editor.requireReady("edited")
	for _, r := range f.replicas {
		status := r.list("edited")
		require.Equal(t, editor.list("edited").Revision, status.Revision)
		require.Equal(t, moved.Digest, status.Images[0].HeldDigest)
	}

	require.Equal(t, http.StatusNoContent, editor.edit(http.MethodDelete, "warmlists/edited", ""))
	for _, r := range f.replicas {
		require.Empty(t, r.list("edited").Name)
	}
}

func TestReleasedAndNewReplicasCopyFromEachOtherInAnOutage(t *testing.T) {
	for holder, joiner := range map[string]string{released: current, current: released} {
		t.Run("from "+holder, func(t *testing.T) {
			t.Parallel()
			f := startReleasedFleet(t, 1)
			first := f.replicas[0]
			first.switchTo(holder)
			image := f.up.AddImage("app", "v1", mib)
			first.edit(http.MethodPut, "warmlists/base", "up.test/app:v1")
			first.requireReady("base")
			f.up.Stop()

			second := f.newReplica()
			second.command[0] = joiner
			second.start().requireReady("base")
			first.Kill()
			second.Pull("app", "v1", image)
		})
	}
}

func TestLaterEditWinsOverAReleasedReplicaThatReturns(t *testing.T) {
	t.Parallel()
	f := startReleasedFleet(t, 2)
	old, upgraded := f.replicas[0], f.replicas[1]
	upgraded.switchTo(current)
	put := func(r *replica, tag string) {
		require.Less(t, r.edit(http.MethodPut, "warmlists/base", "up.test/app:"+tag), 300)
	}
	put(upgraded, "first")
	upgraded.Kill()
	put(old, "missed")
	put(old, "missed-too")
	old.Kill()
	f.redis.Kill()
	startRedis(t, f.redisPort)
	put(upgraded.start(), "later")

	old.start()
	for _, r := range f.replicas {
		require.Equal(t, "up.test/app:later", r.list("base").Images[0].Reference)
	}
}

func TestDataFolderGoesBackAndForthBetweenReleases(t *testing.T) {
	t.Parallel()
	f := startReleasedFleet(t, 1, "--max-size=4MiB")
	r := f.replicas[0]
	images := map[string]registrytest.Image{}
	for _, name := range []string{"first", "second"} {
		r.switchTo(released)
		images[name] = f.up.AddImage(name, "v1", mib)
		r.edit(http.MethodPut, "warmlists/"+name, "up.test/"+name+":v1")
		r.requireReady(name)
		r.switchTo(current)
	}
	for range 8 {
		r.PullBlob("churn", f.up.AddBlob("churn", mib/2))
	}

	f.up.Stop()
	for _, program := range []string{current, released} {
		r.switchTo(program)
		for name, image := range images {
			status := r.list(name + "?wait=30s")
			require.Equal(t, warmers.Ready, status.State)
			require.Equal(t, preflight.Unreachable, status.Images[0].Verdict)
			require.FileExists(t, rig.BlobFile(r.dir, image.Layers[0].Digest))
			r.Pull(name, "v1", image)
		}
	}
}
