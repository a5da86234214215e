package warmers

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
)

func TestDiscoveredImagesKeepToTheirBudgetAndGiveWay(t *testing.T) {
	const mib = 1 << 20
	r := rig.New(t, rig.Options{MaxSize: 10 * mib})
	start := func() *Warmer {
		config := Config{Mirror: r.Mirror, Store: r.Store, Upstreams: r.Upstreams, Budget: 7 * mib / 2, Lapse: time.Hour}
		w, err := New(config)
		require.NoError(t, err)
		t.Cleanup(w.Close)
		return w
	}
	w := start()
	declare := func(key Key, tags ...int) (warm int) {
		spec := Spec{Discovered: key.Source == FromCluster}
		for _, tag := range tags {
			spec.Images = append(spec.Images, imagelist.Image{Reference: fmt.Sprint("up.test/app:", tag)})
		}
		_, _, err := w.Put(key, spec, nil)
		require.NoError(t, err)
		status, err := w.Status(t.Context(), key, time.Minute)
		require.NoError(t, err)
		return len(slices.DeleteFunc(status.Images, func(s ImageStatus) bool { return s.State != Warm }))
	}
	var layers []oci.Digest
	for tag := range 20 {
		layers = append(layers, r.Up.AddImage("app", fmt.Sprint(tag), mib).Layers[0].Digest)
	}
	pinned := func(from, to int) int {
		return len(slices.DeleteFunc(slices.Clone(layers[from:to]), func(d oci.Digest) bool { return !r.Store.Pinned(d) }))
	}
	discovered := Key{Source: FromCluster, Name: "discovered"}
	require.Equal(t, 3, declare(discovered, 0, 1, 2, 3, 4))
	require.Equal(t, 1, declare(discovered, 5))
	require.Equal(t, 2, pinned(0, 5), "what is no longer used stays pinned while there is room")
	w.Close()
	w = start()
	require.Equal(t, 3, declare(discovered, 5, 6, 7))
	require.Equal(t, 3, pinned(0, 20))
	require.Equal(t, 9, declare(Key{Source: FromAPI, Name: "declared"}, 10, 11, 12, 13, 14, 15, 16, 17, 18))
	require.Zero(t, pinned(0, 10))
}
