package server

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

func TestPrivateOrUnknownImageIsNotExported(t *testing.T) {
	t.Parallel()
	s, image := guarded(t, withLogin)
	s.owner().Pull("secret", "v1", image)
	for _, reference := range []string{"up.test/secret:v1", "up.test/secret@" + string(image.Digest)} {
		problem := call[api.Problem](t, s, "GET cache/export?reference="+reference, "", http.StatusConflict)
		require.Contains(t, problem.Detail, "is private")
	}
	call[api.Problem](t, s, "GET cache/export?reference=up.test/other:v1", "", http.StatusNotFound)
	call[api.Problem](t, s, "GET cache/export", "", http.StatusBadRequest)
}

func TestImageIsExportedFromTheReplicasThatHaveItsParts(t *testing.T) {
	up, first, second, third := threeReplicas(t, "--prefetch-limit=0")
	image := up.AddImage("app", "v1", 1000, 1000)
	begun := image
	begun.Layers = image.Layers[:1]
	first.puller.Pull("app", "v1", begun)
	second.puller.PullBlob("app", image.Layers[1])
	up.Stop()

	export := third.asker.Get(api.Prefix + "cache/export?reference=up.test/app:v1")
	require.Equal(t, http.StatusOK, export.Status, "%.500s", export.Body)
	require.NoError(t, export.Err)

	elsewhere := newStackOn(t, rig.Upstream(t, registrytest.Options{}), "--offline").run(t)
	call[warmers.Status](t, elsewhere, "POST warmlists/rescued/import", string(export.Body), http.StatusOK)
	elsewhere.puller.Pull("app", "v1", image)
}
