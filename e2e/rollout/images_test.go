//go:build e2e

package rollout

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/e2e/internal/images"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

// image is one that upstream.test has.
type image struct {
	repo, reference string
	digest          oci.Digest
	size            int
	lastLayer       registrytest.Blob
}

// push makes an image of four random layers, in a new repository.
func push(t testing.TB, size int) image {
	return pushTo(t, "app-"+strings.ToLower(rand.Text()[:8]), size)
}

func pushTo(t testing.TB, repo string, size int) image {
	layers := make([][]byte, 4)
	for n := range layers {
		content := make([]byte, size/len(layers))
		_, _ = rand.Read(content) // It never fails.
		layers[n] = images.Layer(t, fmt.Sprint("file", n), content)
	}
	i := image{repo: repo, reference: "upstream.test/" + repo + ":v1", size: size}
	i.digest, i.lastLayer = images.Push(up, repo, "v1", v1.ImageConfig{}, layers...)
	return i
}

// originPulls counts the nodes' own requests to the upstream for the image's last layer.
func (i image) originPulls() (count int) {
	for _, request := range up.Requests(registrytest.Match{Path: string(i.lastLayer.Digest)}) {
		if strings.HasPrefix(request.Header.Get("User-Agent"), "containerd") {
			count++
		}
	}
	return count
}
