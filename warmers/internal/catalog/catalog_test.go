package catalog_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/internal/warmtest"
)

func run(t *testing.T, test func(*testing.T, *warmtest.Warmer)) {
	warmtest.Run(t, rig.Options{PrefetchLimit: rig.NoPrefetch}, warmers.Config{Grace: time.Hour}, test)
}

func TestPurgeEndsAGracePeriodButSparesAListedImage(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		shared := w.Rig.Up.AddBlob("app", 1000)
		dropped := w.Rig.Up.PutImage("app", "dropped", "linux/amd64", shared, w.Rig.Up.AddBlob("app", 1000))
		listed := w.Rig.Up.PutImage("app", "listed", "linux/amd64", shared)
		w.Warm("base", warmtest.Spec("app:dropped", "app:listed"))
		w.Warm("base", warmtest.Spec("app:listed"))
		require.Len(t, w.Images(t.Context()), 2)

		for _, ref := range []oci.Reference{{Tag: "listed"}, {Digest: listed.Digest}} {
			ref.Repo = rig.Repo("app")
			_, err := w.Purge(t.Context(), ref)
			require.ErrorIs(t, err, warmers.ErrPinned)
		}
		freed, err := w.Purge(t.Context(), oci.Reference{Repo: rig.Repo("app"), Digest: dropped.Digest})
		require.NoError(t, err)
		require.Equal(t, 1000+dropped.Config.Size+int64(len(dropped.Body)), freed)

		left := w.Images(t.Context())
		require.Len(t, left, 1)
		require.Equal(t, "up.test/app:listed", left[0].Reference)
		require.True(t, left[0].Whole && left[0].Pinned)
		require.Equal(t, "ready, warm ok", w.Now("base"))
	})
}

func TestImportReplacesTheVersionThatIsHeld(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		exported := w.Rig.Up.AddImage("app", "v1", 1000)
		w.Warm("base", warmtest.Spec("app:v1"))
		write, err := w.Export(t.Context(), warmtest.Key("base"))
		require.NoError(t, err)
		var archive bytes.Buffer
		require.NoError(t, write(&archive))

		held := w.Rig.Up.AddImage("app", "v1", 1000)
		w.Warm("base", warmtest.Spec("app:v1"))
		_, err = w.Purge(t.Context(), oci.Reference{Repo: rig.Repo("app"), Digest: exported.Digest})
		require.NoError(t, err)
		w.Rig.Up.Stop()

		cutShort := bytes.NewReader(archive.Bytes()[:archive.Len()/2])
		require.Equal(t, oci.Invalid, oci.KindOf(w.Import(t.Context(), warmtest.Key("base"), cutShort)))
		w.Rig.Pull("app", "v1", held)

		require.NoError(t, w.Import(t.Context(), warmtest.Key("base"), &archive))
		require.Equal(t, "ready, warm unreachable", warmtest.Outline(w.Await("base")))
		w.Restart()
		w.Rig.Pull("app", "v1", exported)
	})
}

func TestListThatIsNotReadyIsNotExported(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		w.Send("base", warmtest.Spec("missing:v1"))
		w.Await("base")
		_, err := w.Export(t.Context(), warmtest.Key("base"))
		require.ErrorIs(t, err, warmers.ErrNotReady)
		require.ErrorContains(t, err, "1 of 1 images are not cached")
	})
}
