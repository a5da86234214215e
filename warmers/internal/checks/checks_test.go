package checks

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

func TestLoginIsUsedOnlyForAnImageThatNeedsIt(t *testing.T) {
	options := rig.Options{Upstream: registrytest.Options{Auth: registrytest.Bearer}}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		r.Up.SetAccount("robot", "secret", "private")
		r.Up.AddImage("public", "v1", 100)
		private := r.Up.AddImage("private", "v1", 100)
		keyring := upstream.Logins{rig.Host: {Username: "robot", Password: "secret"}}.Keyring()
		check := func(service Service, repo string) upstream.Logins {
			ref := oci.Reference{Repo: rig.Repo(repo), Tag: "v1"}
			found, used := service.NewChecker(preflight.Options{}, keyring).Check(t.Context(), imagelist.Image{}, ref)
			require.Nil(t, found.Failure)
			return used
		}

		service := Service{Mirror: r.Mirror, Upstreams: r.Upstreams}
		require.Nil(t, check(service, "public"))
		require.NotNil(t, check(service, "private"))
		require.Empty(t, r.Store.Holdings(private.Digest), "no node could pull it")

		service.ServesPrivate = true
		check(service, "private")
		require.False(t, r.Store.Holdings(private.Digest)[0].Open)
	})
}

func TestImageIsHeldOnlyWithAllItsLayers(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{PrefetchLimit: rig.NoPrefetch}, func(t *testing.T, r *rig.Rig) {
		service := Service{Mirror: r.Mirror, Upstreams: r.Upstreams}
		image := r.Up.AddImage("app", "v1", 100, 100)
		ref := oci.Reference{Repo: rig.Repo("app"), Tag: "v1"}
		partial := image
		partial.Layers = image.Layers[:1]
		r.Pull("app", "v1", partial)
		require.False(t, service.Holds(t.Context(), ref, preflight.Options{}, nil))
		r.Pull("app", "v1", image)
		require.True(t, service.Holds(t.Context(), ref, preflight.Options{}, nil))
	})
}
