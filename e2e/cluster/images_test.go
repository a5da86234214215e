//go:build e2e

package cluster

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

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
	return pushLayers(repo, "v1", config, busybox, layerOf(t, rand.Text(), nil))
}

// pushLarder makes an image of a program on the PATH, as the Dockerfile would.
func pushLarder(t testing.TB, tag, program string) image {
	path, err := exec.LookPath(program)
	require.NoError(t, err)
	binary, err := os.ReadFile(path)
	require.NoError(t, err)
	config := v1.ImageConfig{Entrypoint: []string{"/usr/local/bin/larder"}, User: "65532:65532"}
	return pushLayers("larder", tag, config, layerOf(t, "usr/local/bin/larder", binary))
}

func layerOf(t testing.TB, name string, content []byte) []byte {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
	_, err := archive.Write(content)
	require.NoError(t, errors.Join(err, archive.Close()))
	return layer.Bytes()
}

func pushLayers(repo, tag string, settings v1.ImageConfig, layers ...[]byte) image {
	manifest := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeManifest}
	config := v1.Image{
		Platform: v1.Platform{OS: "linux", Architecture: runtime.GOARCH},
		RootFS:   v1.RootFS{Type: "layers"},
		Config:   settings,
	}
	var blob registrytest.Blob
	for _, layer := range layers {
		blob = up.PutBlob(repo, registrytest.BlobOf(layer))
		manifest.Layers = append(manifest.Layers, v1.Descriptor{
			MediaType: v1.MediaTypeImageLayer,
			Digest:    blob.Digest,
			Size:      blob.Size,
		})
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, blob.Digest)
	}
	content, _ := json.Marshal(config)
	configBlob := up.PutBlob(repo, registrytest.BlobOf(content))
	manifest.Config = v1.Descriptor{
		MediaType: v1.MediaTypeImageConfig,
		Digest:    configBlob.Digest,
		Size:      int64(len(content)),
	}
	content, _ = json.Marshal(manifest)
	d := up.PutManifest(repo, tag, oci.Manifest{MediaType: oci.MediaTypeManifest, Body: content}).Digest
	return image{
		repo:   repo,
		tagged: "upstream.test/" + repo + ":" + tag,
		pinned: "upstream.test/" + repo + "@" + string(d),
		digest: d,
		layer:  blob,
	}
}
