package registry_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
)

func TestFailuresAreCountedForEachClient(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	layer := oci.DigestOf([]byte("gone"))
	r.Get(rig.BlobPath("app", layer))
	for node := 1; node <= 60; node++ {
		r.From(fmt.Sprint("127.0.1.", node)).Head(rig.ManifestPath("app", "v1"))
	}
	r.From("127.0.1.1").Head(rig.ManifestPath("app", "v1"))

	var got []string
	for _, f := range r.Activity.Pulls().Failures {
		got = append(got, fmt.Sprintf("%s %s: %d from %s, of %d clients", f.Reference, f.Blob, f.Count, f.Client, f.Clients))
	}
	require.Equal(t, []string{
		"up.test/app:v1 : 2 from 127.0.1.1, of 60 clients",
		"up.test/app:v1 : 1 from 127.0.1.60, of 60 clients",
		"up.test/app:v1 : 1 from 127.0.1.59, of 60 clients",
		"up.test/app:v1 : 1 from 127.0.1.58, of 60 clients",
		"up.test/app:v1 : 1 from 127.0.1.57, of 60 clients",
		"up.test/app " + string(layer) + ": 1 from 127.0.0.1, of 1 clients",
	}, got)
	require.Equal(t, 61, r.Activity.Pulls().Failures[0].Total)
}
