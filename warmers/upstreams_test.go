package warmers

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/imagelist"
)

// warmImages adds images in repositories of their own, and requires that one pass warms them all.
func warmImages(t *testing.T, r *rig.Rig, count int) {
	var list imagelist.List
	images := map[string]registrytest.Image{}
	for i := range count {
		repo := fmt.Sprint("app", i)
		images[repo] = r.Up.AddImage(repo, "v1", 1000)
		list.Add(rig.Host+"/"+repo+":v1", imagelist.Source{})
	}
	platforms := []oci.Platform{{OS: "linux", Architecture: "amd64", Variant: "v1"}}
	w, err := New(Config{Mirror: r.Mirror, Store: r.Store, Upstreams: r.Upstreams, Platforms: platforms, Log: r.Log})
	require.NoError(t, err)
	defer w.Close()
	key := Key{Source: FromAPI, Name: "base"}
	_, _, err = w.Put(key, Spec{Images: list.Images()}, nil)
	require.NoError(t, err)
	status, err := w.Status(t.Context(), key, 14*time.Minute)
	require.NoError(t, err)
	require.Equal(t, Ready, status.State, "%+v", status.Images)
	require.NotContains(t, r.Logs.String(), "has a problem")
	r.Up.Stop()
	for repo, image := range images {
		r.Pull(repo, "v1", image)
	}
}

func TestSlowUpstreamIsWarmedInOnePass(t *testing.T) {
	for _, latency := range []time.Duration{8 * time.Second, 25 * time.Second} {
		t.Run(latency.String(), func(t *testing.T) {
			options := rig.Options{Upstream: registrytest.Options{Auth: registrytest.Bearer, Latency: latency}}
			rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) { warmImages(t, r, 30) })
		})
	}
}

func TestImagesBehindOneRequestASecondAreWarmedInOnePass(t *testing.T) {
	quirks := registrytest.Quirks{RequestInterval: time.Second, NoBlobHead: true}
	options := registrytest.Options{Auth: registrytest.Bearer, Quirks: quirks}
	rig.InVirtualTime(t, rig.Options{Upstream: options}, func(t *testing.T, r *rig.Rig) { warmImages(t, r, 12) })
}
