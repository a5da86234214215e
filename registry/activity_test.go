package registry_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
)

func TestClientIsShownWithTheImageThatItAskedFor(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		child := r.Up.AddImage("app", "", 100)
		index := r.Up.AddIndex("app", "v1", child)
		single := r.Up.AddImage("app", "v2", 100)
		lastPull := func() string { return r.Activity.Pulls().Clients[0].Reference }

		r.Get(rig.ManifestPath("app", index.Digest))
		r.Get(rig.ManifestPath("app", child.Digest))
		require.Equal(t, "up.test/app@"+string(index.Digest), lastPull(), "podman begins with a GET")

		r.Pull("app", "v1", child)
		require.Equal(t, "up.test/app:v1", lastPull())

		r.Pull("app", "v2", single)
		require.Equal(t, "up.test/app:v2", lastPull())
		r.Get(rig.ManifestPath("app", child.Digest))
		require.Equal(t, "up.test/app@"+string(child.Digest), lastPull(), "no index led to it")
	})
}

func TestLastPullOfAnImageIsByTagOrByDigest(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "v1", 100)
		require.Nil(t, r.Activity.LastPull(rig.Repo("app"), image.Digest))

		for _, target := range []string{"v1", string(image.Digest), "v1"} {
			time.Sleep(time.Minute)
			began := time.Now()
			r.Pull("app", target, image)
			require.WithinDuration(t, began, r.Activity.LastPull(rig.Repo("app"), image.Digest).Time, time.Second)
		}

		moved := r.Up.AddImage("app", "v1", 100)
		require.Nil(t, r.Activity.LastPull(rig.Repo("app"), moved.Digest), "the tag's pulls were of another image")
	})
}

func TestLastHourCountsHitsMissesAndFailures(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", 100)
		for range 3 {
			r.PullBlob("app", blob)
		}
		r.Get(rig.ManifestPath("app", "missing"))
		time.Sleep(time.Second)

		pulls := r.Activity.Pulls()
		require.EqualValues(t, 1, pulls.Failed)
		minute := pulls.LastHour[0]
		require.Equal(t, []int64{2, 1, 1}, []int64{minute.Hits, minute.Misses, minute.Failed})
		require.Equal(t, []int64{200, 100}, []int64{minute.HitBytes, minute.MissBytes})
	})
}
