//go:build e2e

package cluster

import (
	"crypto/rand"
	"os"
	"os/exec"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/images"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

// image is one that upstream.test has.
type image struct {
	repo, tagged, pinned string
	digest               oci.Digest
	layer                registrytest.Blob // its own, which no other image has
}

// push makes an image that runs sleep.
func push(t testing.TB, repo string) image {
	busybox, err := os.ReadFile(bed + "/busybox.tar")
	require.NoError(t, err)
	config := v1.ImageConfig{Cmd: []string{"/bin/sleep", "9999"}, User: "1000"}
	return pushLayers(repo, "v1", config, busybox, images.Layer(t, rand.Text(), nil))
}

// pushLarder makes an image of a program on the PATH, as the Dockerfile would.
func pushLarder(t testing.TB, tag, program string) image {
	path, err := exec.LookPath(program)
	require.NoError(t, err)
	binary, err := os.ReadFile(path)
	require.NoError(t, err)
	config := v1.ImageConfig{Entrypoint: []string{"/usr/local/bin/larder"}, User: "65532:65532"}
	return pushLayers("larder", tag, config, images.Layer(t, "usr/local/bin/larder", binary))
}

func pushLayers(repo, tag string, settings v1.ImageConfig, layers ...[]byte) image {
	d, blob := images.Push(up, repo, tag, settings, layers...)
	return image{
		repo:   repo,
		tagged: "upstream.test/" + repo + ":" + tag,
		pinned: "upstream.test/" + repo + "@" + string(d),
		digest: d,
		layer:  blob,
	}
}
