//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/images"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

// BenchmarkContainerdPull times a real containerd that pulls and unpacks an image, directly and through Larder.
func BenchmarkContainerdPull(b *testing.B) {
	layers, size := packGoInstallation(b)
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
			images.PushPacked(up, "app", "v1", v1.ImageConfig{}, layers)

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

// packGoInstallation makes layers of real programs and source files. size is their compressed one.
func packGoInstallation(b *testing.B) (layers []images.Packed, size int64) {
	root := strings.TrimSpace(run(b, "go", "env", "GOROOT"))
	for _, folder := range []string{"src", "pkg", "bin", "api", "lib"} {
		archive := filepath.Join(b.TempDir(), "layer.tar")
		run(b, "tar", "-chf", archive, "-C", root, folder)
		run(b, "gzip", "--keep", archive)
		plain, err := os.ReadFile(archive)
		require.NoError(b, err)
		compressed, err := os.ReadFile(archive + ".gz")
		require.NoError(b, err)
		layers = append(layers, images.Packed{
			Blob:      registrytest.BlobOf(compressed),
			MediaType: v1.MediaTypeImageLayerGzip,
			Unpacked:  oci.DigestOf(plain),
		})
		size += int64(len(compressed))
	}
	return layers, size
}
