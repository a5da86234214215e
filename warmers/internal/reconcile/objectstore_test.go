package reconcile_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/internal/warmtest"
)

const layerSize = 1 << 20

// volume is a warmer's object store, in a folder.
type volume struct {
	t      *testing.T
	folder string
	store  *shared.ObjectStore
}

func mount(t *testing.T, w *warmtest.Warmer) volume {
	folder := filepath.Join(t.TempDir(), "mounted")
	v := volume{t: t, folder: folder, store: w.UseObjectStore(folder)}
	time.Sleep(100 * time.Millisecond) // The test's steps then fall between those of the loops.
	return v
}

func (v volume) takeAway() {
	require.NoError(v.t, os.Rename(v.folder, v.folder+".away"))
	require.Error(v.t, v.store.Probe(v.t.Context(), time.Second))
}

func (v volume) bringBack() {
	require.NoError(v.t, os.Rename(v.folder+".away", v.folder))
	require.NoError(v.t, v.store.Probe(v.t.Context(), time.Second))
}

// requireNoLayerNeedsTheDisk gives the uploads a moment, which is far less than a list's refresh.
func requireNoLayerNeedsTheDisk(t *testing.T, w *warmtest.Warmer) {
	time.Sleep(10 * time.Second)
	require.Less(t, w.Rig.Store.Usage().Pinned, int64(layerSize))
}

func TestImageIsUploadedAfterAnOutageOfAnyLength(t *testing.T) {
	for _, length := range []time.Duration{time.Millisecond, time.Minute} {
		t.Run(length.String(), func(t *testing.T) {
			run(t, func(t *testing.T, w *warmtest.Warmer) {
				v := mount(t, w)
				w.Rig.Up.AddImage("app", "v1", layerSize)
				v.takeAway()
				w.Warm("base", warmtest.Spec("app:v1"))
				time.Sleep(length)
				require.Greater(t, w.Rig.Store.Usage().Pinned, int64(layerSize))

				v.bringBack()
				requireNoLayerNeedsTheDisk(t, w)
			})
		})
	}
}

func TestImageIsUploadedIfTheObjectStoreReturnsDuringItsAttempt(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		v := mount(t, w)
		image := w.Rig.Up.AddImage("app", "v1", layerSize, layerSize)
		slowLayer := match{Method: http.MethodGet, Path: string(image.Layers[1].Digest)}
		resume := w.Rig.Up.Inject(fault{Match: slowLayer, StallAt: 1})
		v.takeAway()
		w.Send("base", warmtest.Spec("app:v1"))
		time.Sleep(2 * time.Second)
		v.bringBack()
		time.Sleep(2 * time.Second)

		resume()
		require.Equal(t, "ready, warm ok", warmtest.Outline(w.Await("base")))
		requireNoLayerNeedsTheDisk(t, w)
	})
}

func TestObjectStoreThatKeepsFailingCausesFewChecks(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		v := mount(t, w)
		w.Send("base", warmtest.Spec("missing:v1"))
		w.Await("base")
		perAttempt := w.Rig.Up.Count(tagChecks)
		for range 300 {
			v.takeAway()
			v.bringBack()
			time.Sleep(time.Second)
		}
		attempts := w.Rig.Up.Count(tagChecks) / perAttempt
		require.Less(t, attempts, 30)
	})
}
