package fetch_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/internal/warmtest"
)

func run(t *testing.T, test func(*testing.T, *warmtest.Warmer)) {
	warmtest.Run(t, rig.Options{}, warmers.Config{}, test)
}

func failGet(w *warmtest.Warmer, d oci.Digest) (lift func()) {
	get := registrytest.Match{Method: http.MethodGet, Path: string(d)}
	return w.Rig.Up.Inject(registrytest.Fault{Match: get, Status: http.StatusInternalServerError})
}

func TestPinMovesOnlyOnceTheNewVersionIsComplete(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		old := w.Rig.Up.AddImage("app", "v1", 100)
		w.Warm("base", warmtest.Spec("app:v1"))
		moved := w.Rig.Up.AddImage("app", "v1", 100, 100)
		lift := failGet(w, moved.Layers[1].Digest)
		require.NoError(t, w.Refresh(warmtest.Key("base")))
		require.Equal(t, old.Digest, w.Await("base").Images[0].HeldDigest)
		require.True(t, w.Rig.Store.Pinned(moved.Layers[0].Digest), "what has arrived")

		lift()
		time.Sleep(time.Minute)
		status := w.Await("base").Images[0]
		require.Equal(t, moved.Digest, status.HeldDigest)
		require.Equal(t, 200+moved.Config.Size+int64(len(moved.Body)), status.Size)
		require.False(t, w.Rig.Store.Pinned(old.Layers[0].Digest))
	})
}

func TestImageThatANodeHasPulledIsPinnedInAnOutage(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		image := w.Rig.Up.AddImage("app", "v1", 100)
		w.Rig.Pull("app", "v1", image)
		w.Rig.Up.AddImage("partial", "v1", 100)
		w.Rig.Get(rig.ManifestPath("partial", "v1"))
		w.Rig.Up.Stop()
		w.Send("base", warmtest.Spec("app:v1", "partial:v1"))
		require.Equal(t, "failed, warm unreachable, failed unreachable", warmtest.Outline(w.Await("base")))
		require.True(t, w.Rig.Store.Pinned(image.Layers[0].Digest))
	})
}

func TestMissingEntryOfAnIndexStillCountsInAnOutage(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		amd := w.Rig.Up.AddImage("app", "", 100)
		arm := w.Rig.Up.AddPlatformImage("app", "", "linux/arm64", 100)
		w.Rig.Up.AddIndex("app", "v1", amd, arm)
		failGet(w, arm.Digest)
		w.Send("base", warmtest.Spec("app:v1"))
		require.Equal(t, "failed, failed unreachable", warmtest.Outline(w.Await("base")))

		w.Rig.Up.Stop()
		time.Sleep(time.Hour)
		require.Equal(t, "failed, failed unreachable", w.Now("base"))
		w.Restart()
		require.Equal(t, "failed, failed unreachable", warmtest.Outline(w.Await("base")))
		w.Rig.Pull("app", "v1", amd)
	})
}

func TestReferrersAndSignatureTagsArePinned(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		image := w.Rig.Up.AddImage("app", "v1", 100)
		attestation := w.Rig.Up.AddArtifact("app", "", "application/attestation", &image.Manifest)
		signature := w.Rig.Up.AddArtifact("app", oci.FallbackTag(image.Digest)+".sig", "application/signature", nil)
		spec := warmtest.Spec("app:v1")
		spec.Referrers = true
		w.Warm("base", spec)
		require.True(t, w.Rig.Store.Pinned(attestation.Layers[0].Digest))
		require.True(t, w.Rig.Store.Pinned(signature.Layers[0].Digest))
	})
}
