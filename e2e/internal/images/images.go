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

// Packed is a layer as a registry has it.
type Packed struct {
	registrytest.Blob
	MediaType string
	// Unpacked is the digest of its tar archive.
	Unpacked oci.Digest
}

// Push is PushPacked for plain tar archives. It also returns the last layer.
func Push(
	up *registrytest.Upstream, repo, tag string, settings v1.ImageConfig, archives ...[]byte,
) (digest oci.Digest, last registrytest.Blob) {
	var layers []Packed
	for _, archive := range archives {
		last = registrytest.BlobOf(archive)
		layers = append(layers, Packed{Blob: last, MediaType: v1.MediaTypeImageLayer, Unpacked: last.Digest})
	}
	return PushPacked(up, repo, tag, settings, layers), last
}

// PushPacked puts an image for this machine's platform on an upstream, and returns its digest.
func PushPacked(up *registrytest.Upstream, repo, tag string, settings v1.ImageConfig, layers []Packed) oci.Digest {
	manifest := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeManifest}
	config := v1.Image{
		Platform: v1.Platform{OS: "linux", Architecture: runtime.GOARCH},
		RootFS:   v1.RootFS{Type: "layers"},
		Config:   settings,
	}
	for _, layer := range layers {
		up.PutBlob(repo, layer.Blob)
		manifest.Layers = append(manifest.Layers, v1.Descriptor{
			MediaType: layer.MediaType,
			Digest:    layer.Digest,
			Size:      layer.Size,
		})
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.Unpacked)
	}
	content, _ := json.Marshal(config)
	configBlob := up.PutBlob(repo, registrytest.BlobOf(content))
	manifest.Config = v1.Descriptor{
		MediaType: v1.MediaTypeImageConfig,
		Digest:    configBlob.Digest,
		Size:      int64(len(content)),
	}
	content, _ = json.Marshal(manifest)
	return up.PutManifest(repo, tag, oci.Manifest{MediaType: oci.MediaTypeManifest, Body: content}).Digest
}
