package catalog_test

import (
	"bytes"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/internal/catalog"
	"github.com/larder/larder/warmers/internal/warmtest"
)

var appV1 = oci.Reference{Repo: rig.Repo("app"), Tag: "v1"}

func exportImage(t *testing.T, w *warmtest.Warmer, ref oci.Reference) *bytes.Buffer {
	write, err := w.ExportImage(t.Context(), ref)
	require.NoError(t, err)
	var archive bytes.Buffer
	require.NoError(t, write(&archive))
	return &archive
}

func TestImageThatOnlyAnotherPlatformPulledIsExportedAndImported(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		amd := w.Rig.Up.AddImage("app", "", 1000)
		arm := w.Rig.Up.AddPlatformImage("app", "", "linux/arm64", 1000, 1000)
		w.Rig.Up.AddIndex("app", "v1", amd, arm)
		w.Rig.Pull("app", "v1", arm)
		w.Rig.Up.Stop()
		w.Restart()

		archive := exportImage(t, w, appV1)
		_, err := w.Purge(t.Context(), appV1)
		require.NoError(t, err)
		require.Empty(t, w.Images(t.Context()))

		require.NoError(t, w.Import(t.Context(), warmtest.Key("rescued"), archive))
		status := w.Await("rescued")
		require.Equal(t, "ready, warm unreachable", warmtest.Outline(status))
		require.Equal(t, []string{"linux/arm64"}, status.Platforms)
		w.Rig.Pull("app", "v1", arm)
	})
}

func TestImageWhoseTagIsForgottenIsOfferedByDigest(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		image := w.Rig.Up.AddImage("app", "v1", 1000)
		w.Rig.Pull("app", "v1", image)
		w.Rig.Up.Delete("app", "v1")
		w.Rig.Up.Delete("app", string(image.Digest))
		w.Restart()
		require.Equal(t, http.StatusNotFound, w.Rig.Get(rig.ManifestPath("app", "v1")).Status)

		byDigest := oci.Reference{Repo: appV1.Repo, Digest: image.Digest}
		_, err := w.ExportImage(t.Context(), appV1)
		require.Equal(t, oci.NotFound, oci.KindOf(err))
		require.ErrorContains(t, err, byDigest.String())

		require.NoError(t, w.Import(t.Context(), warmtest.Key("rescued"), exportImage(t, w, byDigest)))
		require.Equal(t, "ready, warm manifest-unknown", warmtest.Outline(w.Await("rescued")))
	})
}

func TestIncompleteImageIsRefusedByItsMissingLayer(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		amd := w.Rig.Up.AddImage("app", "", 1000)
		arm := w.Rig.Up.AddPlatformImage("app", "", "linux/arm64", 1000, 1000)
		w.Rig.Up.AddIndex("app", "v1", amd, arm)
		missing := arm.Layers[1]
		arm.Layers = arm.Layers[:1]
		w.Rig.Pull("app", "v1", arm)

		_, err := w.ExportImage(t.Context(), appV1)
		require.ErrorIs(t, err, catalog.ErrNotExportable)
		require.ErrorContains(t, err, "linux/arm64: layer 2 of 2 ("+string(missing.Digest)+") is not in the cache")
	})
}

func TestImageIsPinnedOnlyWhileItIsExported(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		image := w.Rig.Up.AddImage("app", "v1", 1000)
		w.Rig.Pull("app", "v1", image)
		write, err := w.ExportImage(t.Context(), appV1)
		require.NoError(t, err)

		reader, writer := io.Pipe()
		ended := make(chan error)
		go func() { ended <- write(writer) }()
		_, err = reader.Read(make([]byte, 1))
		require.NoError(t, err)
		require.True(t, w.Rig.Store.Pinned(image.Layers[0].Digest))

		require.NoError(t, reader.Close())
		require.ErrorIs(t, <-ended, io.ErrClosedPipe)
		require.False(t, w.Rig.Store.Pinned(image.Layers[0].Digest))
	})
}
