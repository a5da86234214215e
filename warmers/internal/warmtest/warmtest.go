// Package warmtest runs a warmer on a rig, for the tests of the packages that it is made of.
package warmtest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/imagelist"
)

// Warmer is a running warmer with its rig. Its methods fail the test on any error.
type Warmer struct {
	*warmers.Warmer
	Rig *rig.Rig

	t      *testing.T
	config warmers.Config
}

// Run gives test a warmer for linux/amd64, in virtual time. config needs only its settings.
func Run(t *testing.T, options rig.Options, config warmers.Config, test func(*testing.T, *Warmer)) {
	t.Helper()
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		w := &Warmer{Rig: r, t: t, config: config}
		w.start()
		defer func() { w.Close() }()
		test(t, w)
	})
}

func (w *Warmer) start() {
	config := w.config
	config.Mirror = w.Rig.Mirror
	config.Store = w.Rig.Store
	config.Upstreams = w.Rig.Upstreams
	config.Log = w.Rig.Log
	var err error
	config.Platforms, err = oci.ParsePlatforms([]string{"linux/amd64"})
	require.NoError(w.t, err)
	w.Warmer, err = warmers.New(config)
	require.NoError(w.t, err)
}

// Restart starts a new warmer and mirror on the same data folder.
func (w *Warmer) Restart() {
	w.Close()
	w.Rig.Restart()
	w.start()
}

// UseObjectStore starts a new warmer, which has an object store in a folder.
func (w *Warmer) UseObjectStore(folder string) *shared.ObjectStore {
	w.t.Helper()
	w.Close()
	objects, err := shared.NewObjectStore(w.t.Context(), "file://"+folder, w.Rig.Log)
	require.NoError(w.t, err)
	w.config.Fleet, err = peers.New(w.t.Context(), peers.Config{
		Store:       w.Rig.Store,
		Bucket:      objects,
		BucketLimit: 1 << 30,
		Log:         w.Rig.Log,
		Meter:       noop.Meter{},
	})
	require.NoError(w.t, err)
	w.t.Cleanup(w.config.Fleet.Close)
	w.start()
	return objects
}

// Key names a list of the API.
func Key(name string) warmers.Key { return warmers.Key{Source: warmers.FromAPI, Name: name} }

// Spec declares images of the rig's upstream, such as "app:v1".
func Spec(images ...string) warmers.Spec {
	var list imagelist.List
	for _, image := range images {
		list.Add(rig.Host+"/"+image, imagelist.Source{})
	}
	return warmers.Spec{Images: list.Images()}
}

// Send puts a list, and returns its status at that moment.
func (w *Warmer) Send(name string, spec warmers.Spec) warmers.Status {
	w.t.Helper()
	status, _, err := w.Put(Key(name), spec, nil)
	require.NoError(w.t, err)
	return status
}

// Await waits until a list is not warming.
func (w *Warmer) Await(name string) warmers.Status {
	w.t.Helper()
	status, err := w.Status(w.t.Context(), Key(name), time.Hour)
	require.NoError(w.t, err)
	return status
}

// Warm puts a list, and requires that it becomes ready.
func (w *Warmer) Warm(name string, spec warmers.Spec) {
	w.t.Helper()
	w.Send(name, spec)
	status := w.Await(name)
	require.Equal(w.t, warmers.Ready, status.State, "%+v", status)
}

// Now outlines a list without waiting.
func (w *Warmer) Now(name string) string {
	w.t.Helper()
	status, err := w.Status(w.t.Context(), Key(name), 0)
	require.NoError(w.t, err)
	return Outline(status)
}

// Outline is a list's state, and then each image's state and verdict.
func Outline(status warmers.Status) string {
	parts := []string{string(status.State)}
	for _, image := range status.Images {
		parts = append(parts, strings.TrimSpace(fmt.Sprint(image.State, " ", image.Verdict)))
	}
	return strings.Join(parts, ", ")
}
