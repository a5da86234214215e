//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

// BenchmarkContainerdPull times a real containerd that pulls and unpacks an image, directly and through Larder.
func BenchmarkContainerdPull(b *testing.B) {
	layers := packGoInstallation(b)
	for _, link := range []struct {
		name    string
		options registrytest.Options
	}{
		{"20MiBps-a-connection", registrytest.Options{ConnBandwidth: 20 * mib, Latency: 40 * time.Millisecond}},
		{"4MiBps-a-connection", registrytest.Options{ConnBandwidth: 4 * mib, Latency: 40 * time.Millisecond}},
		{"4MiBps-in-all", registrytest.Options{Bandwidth: 4 * mib, Latency: 40 * time.Millisecond}},
	} {
		b.Run(link.name, func(b *testing.B) {
			up := rig.Upstream(b, link.options)
			size := putGzipImage(b, up, layers)

			var direct, cold, cached float64
			for b.Loop() {
				larder := rig.Serve(b, rig.ServeCommand(b.TempDir(), "--upstream", "up.test="+up.URL))
				direct += timePull(b, up, up.URL)
				cold += timePull(b, up, larder.URL)
				cached += timePull(b, up, larder.URL)
				require.GreaterOrEqual(b, larder.Metric("larder_requests_total", `kind="blob"`), float64(2*len(layers)))
				larder.Kill()
			}
			b.ReportMetric(float64(size)/mib, "MiB")
			b.ReportMetric(direct/float64(b.N), "s-direct")
			b.ReportMetric(cold/direct, "x-cold")
			b.ReportMetric(cached/direct, "x-cached")
		})
	}
}

// timePull gives the seconds that a new node takes to pull the image from a server.
func timePull(b *testing.B, up *registrytest.Upstream, serverURL string) float64 {
	n := startNode(b, "--upstream", "up.test="+up.URL, "--mirror", serverURL)
	run(b, "sync") // Or this pull would wait for the writes of the one before.
	return seconds(func() {
		out, err := n.pull("up.test/app:v1")
		require.NoError(b, err, out)
	})
}

type gzipLayer struct {
	registrytest.Blob
	unpacked oci.Digest
}

// packGoInstallation makes layers of real programs and source files.
func packGoInstallation(b *testing.B) (layers []gzipLayer) {
	root := strings.TrimSpace(run(b, "go", "env", "GOROOT"))
	for _, folder := range []string{"src", "pkg", "bin", "api", "lib"} {
		archive := filepath.Join(b.TempDir(), "layer.tar")
		run(b, "tar", "-chf", archive, "-C", root, folder)
		run(b, "gzip", "--keep", archive)
		plain, err := os.ReadFile(archive)
		require.NoError(b, err)
		compressed, err := os.ReadFile(archive + ".gz")
		require.NoError(b, err)
		layers = append(layers, gzipLayer{Blob: registrytest.BlobOf(compressed), unpacked: oci.DigestOf(plain)})
	}
	return layers
}

// putGzipImage makes the layers app:v1, and returns their compressed size.
func putGzipImage(b *testing.B, up *registrytest.Upstream, layers []gzipLayer) (size int64) {
	config := v1.Image{Platform: v1.Platform{OS: "linux", Architecture: runtime.GOARCH}, RootFS: v1.RootFS{Type: "layers"}}
	manifest := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeManifest}
	for _, layer := range layers {
		up.PutBlob("app", layer.Blob)
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.unpacked)
		descriptor := v1.Descriptor{MediaType: v1.MediaTypeImageLayerGzip, Digest: layer.Digest, Size: layer.Size}
		manifest.Layers = append(manifest.Layers, descriptor)
		size += layer.Size
	}

	configJSON, err := json.Marshal(config)
	require.NoError(b, err)
	configBlob := up.PutBlob("app", registrytest.BlobOf(configJSON))
	manifest.Config = v1.Descriptor{MediaType: v1.MediaTypeImageConfig, Digest: configBlob.Digest, Size: configBlob.Size}

	manifestJSON, err := json.Marshal(manifest)
	require.NoError(b, err)
	up.PutManifest("app", "v1", oci.Manifest{MediaType: oci.MediaTypeManifest, Body: manifestJSON})
	return size
}
