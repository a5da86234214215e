// Package images makes images that a real runtime can unpack.
package images

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"runtime"
	"testing"

	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

// Layer returns a tar archive of one file.
func Layer(t testing.TB, name string, content []byte) []byte {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
	_, err := archive.Write(content)
	require.NoError(t, errors.Join(err, archive.Close()))
	return layer.Bytes()
}

// Push puts an image for this machine's platform on an upstream. It returns its digest, and its last layer.
func Push(
	up *registrytest.Upstream, repo, tag string, settings v1.ImageConfig, layers ...[]byte,
) (digest oci.Digest, last registrytest.Blob) {
	manifest := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeManifest}
	config := v1.Image{
		Platform: v1.Platform{OS: "linux", Architecture: runtime.GOARCH},
		RootFS:   v1.RootFS{Type: "layers"},
		Config:   settings,
	}
	for _, layer := range layers {
		last = up.PutBlob(repo, registrytest.BlobOf(layer))
		manifest.Layers = append(manifest.Layers, v1.Descriptor{
			MediaType: v1.MediaTypeImageLayer,
			Digest:    last.Digest,
			Size:      last.Size,
		})
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, last.Digest)
	}
	content, _ := json.Marshal(config)
	configBlob := up.PutBlob(repo, registrytest.BlobOf(content))
	manifest.Config = v1.Descriptor{
		MediaType: v1.MediaTypeImageConfig,
		Digest:    configBlob.Digest,
		Size:      int64(len(content)),
	}
	content, _ = json.Marshal(manifest)
	return up.PutManifest(repo, tag, oci.Manifest{MediaType: oci.MediaTypeManifest, Body: content}).Digest, last
}
