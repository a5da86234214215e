package registry_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
)

func delayedBy(delay string) rig.Options {
	return rig.Options{TagDelays: []moves.Rule{{Repositories: []string{rig.Host + "/app"}, Delay: delay}}}
}

func TestDelayedTagServesTheOldDigestUntilTheDelayEnds(t *testing.T) {
	rig.InVirtualTime(t, delayedBy("1h"), func(t *testing.T, r *rig.Rig) {
		old := r.Up.AddImage("app", "v1", 100)
		r.Pull("app", "v1", old)
		r.Pull("other", "v1", r.Up.AddImage("other", "v1", 100))
		moved := r.Up.AddImage("app", "v1", 100)
		r.Pull("other", "v1", r.Up.AddImage("other", "v1", 100))

		time.Sleep(2 * time.Hour) // The delay runs from the first sight, not from the push.
		r.Pull("app", "v1", old)
		r.Pull("app", string(moved.Digest), moved)
		time.Sleep(59 * time.Minute)
		r.Restart()
		r.Pull("app", "v1", old)

		time.Sleep(time.Minute)
		r.Up.Stop()
		r.Pull("app", "v1", old) // Only the upstream can say that the move still stands.
		require.NoError(t, r.Up.Resume())
		r.Pull("app", "v1", moved)
	})
}

func TestDeletingATagFirstDoesNotEndItsDelay(t *testing.T) {
	rig.InVirtualTime(t, delayedBy("frozen"), func(t *testing.T, r *rig.Rig) {
		old := r.Up.AddImage("app", "v1", 100)
		r.Pull("app", "v1", old)
		r.Up.Delete("app", "v1")
		require.Equal(t, http.StatusNotFound, r.Head(rig.ManifestPath("app", "v1")).Status)
		r.Up.AddImage("app", "v1", 100)
		r.Pull("app", "v1", old)
	})
}

func TestServedImageOutlastsChurnAndItsDeletionUpstream(t *testing.T) {
	options := delayedBy("frozen")
	options.MaxSize = 2 << 20
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		churn := func() {
			for range 12 {
				r.PullBlob("churn", r.Up.AddBlob("churn", 300<<10))
			}
		}
		old := r.Up.AddImage("app", "", 300<<10)
		index := r.Up.AddIndex("app", "v1", old)
		r.Pull("app", "v1", old)
		churn()

		moved := r.Up.AddImage("app", "v1", 100)
		for _, d := range []oci.Digest{index.Digest, old.Digest, old.Config.Digest, old.Layers[0].Digest} {
			r.Up.Delete("app", string(d))
		}
		r.Pull("app", "v1", old)
		time.Sleep(100 * time.Hour)
		r.Restart()
		churn()
		r.Pull("app", "v1", old)

		require.NoError(t, r.Moves.Accept(t.Context(), oci.Reference{Repo: rig.Repo("app"), Tag: "v1"}))
		r.Pull("app", "v1", moved)
		require.False(t, r.Store.Pinned(old.Layers[0].Digest))
	})
}

func TestHeldDigestThatIsLostEverywhereFailsThePull(t *testing.T) {
	rig.InVirtualTime(t, delayedBy("frozen"), func(t *testing.T, r *rig.Rig) {
		old := r.Up.AddImage("app", "v1", 100)
		r.Pull("app", "v1", old)
		r.Up.AddImage("app", "v1", 100)
		r.Up.Delete("app", string(old.Digest))
		r.Moves.Unpin(rig.Repo("app"), "v1")
		r.Store.Release(rig.Repo("app"), old.Digest)

		reply := r.Get(rig.ManifestPath("app", "v1"))
		require.Equal(t, http.StatusNotFound, reply.Status)
		require.Contains(t, string(reply.Body), "by tag-delay")
	})
}

func TestSignatureTagIsNotDelayed(t *testing.T) {
	rig.InVirtualTime(t, delayedBy("frozen"), func(_ *testing.T, r *rig.Rig) {
		tag := oci.FallbackTag(oci.DigestOf(nil)) + ".sig"
		r.Pull("app", tag, r.Up.AddImage("app", tag, 100))
		r.Pull("app", tag, r.Up.AddImage("app", tag, 100))
	})
}
