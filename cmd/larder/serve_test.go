package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

func mirrorOf(up *registrytest.Upstream, dir string, args ...string) []string {
	return rig.ServeCommand(dir, append(args, "--upstream=up.test="+up.URL, "--default-upstream=up.test")...)
}

func TestKillMidDownloadLeavesNoDebrisAndKeepsTheCache(t *testing.T) {
	t.Parallel()
	up, dir := rig.Upstream(t, registrytest.Options{}), t.TempDir()
	larder := rig.Serve(t, mirrorOf(up, dir))
	image, unfinished := up.AddImage("app", "v1", 1<<20), up.AddBlob("app", 1<<20)
	larder.Pull("app", "v1", image)
	rig.Eventually(t, "the records are saved", func() bool {
		records, _ := os.ReadFile(filepath.Join(dir, "records.db"))
		return strings.Contains(string(records), string(image.Layers[0].Digest))
	})
	up.Inject(registrytest.Fault{StallAt: 500 << 10})
	larder.Open(http.MethodGet, rig.BlobPath("app", unfinished.Digest), "").Take(500 << 10)
	require.NotEmpty(t, rig.Partials(dir))
	larder.Kill()
	up.Stop()

	larder = rig.Serve(t, mirrorOf(up, dir))
	require.Empty(t, rig.Partials(dir))
	require.Equal(t, http.StatusOK, larder.Admin.Get("/readyz").Status)
	larder.Pull("app", "v1", image)
	require.Equal(t, http.StatusBadGateway, larder.Get(rig.BlobPath("app", unfinished.Digest)).Status)
}

func TestSIGTERMDrainsRunningPulls(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, registrytest.Options{})
	larder := rig.Serve(t, mirrorOf(up, t.TempDir()))
	blob := up.AddBlob("app", 1<<20)
	release := up.Inject(registrytest.Fault{StallAt: 1000})
	pull := larder.Open(http.MethodGet, rig.BlobPath("app", blob.Digest), "")
	larder.Terminate()
	rig.Eventually(t, "it is not ready", func() bool {
		return larder.Admin.Get("/readyz").Status == http.StatusServiceUnavailable
	})
	require.Equal(t, http.StatusOK, larder.Admin.Get("/healthz").Status)
	release()
	larder.Want(pull.Finish(), blob.Digest)
	require.NoError(t, larder.Wait())
}

func TestDrainingEndsAtItsTimeout(t *testing.T) {
	t.Parallel()
	up, dir := rig.Upstream(t, registrytest.Options{}), t.TempDir()
	larder := rig.Serve(t, mirrorOf(up, dir, "--drain-timeout=100ms"))
	up.Inject(registrytest.Fault{StallAt: 1000})
	pull := larder.Open(http.MethodGet, rig.BlobPath("app", up.AddBlob("app", 1<<20).Digest), "")
	larder.Terminate()
	require.NoError(t, larder.Wait())
	require.ErrorIs(t, pull.Finish().Err, io.ErrUnexpectedEOF)
	require.Empty(t, rig.Partials(dir))
}

func TestWriteThatFailsMidLayerDoesNotFailThePull(t *testing.T) {
	t.Parallel()
	up, dir := rig.Upstream(t, registrytest.Options{}), t.TempDir()
	larder := rig.Serve(t, append([]string{"sh", "-c", `ulimit -f 1024 && exec "$@"`, "sh"}, mirrorOf(up, dir)...))
	blob := up.AddBlob("app", 4<<20)
	release := up.Inject(registrytest.Fault{StallAt: 100 << 10})
	pull := larder.Open(http.MethodGet, rig.BlobPath("app", blob.Digest), "").Take(100 << 10)
	release()
	larder.Want(pull.Finish(), blob.Digest)
	require.Contains(t, larder.Output.String(), "disk fault")
	require.Empty(t, rig.Partials(dir))
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, registrytest.Options{TLS: true})
	image := up.AddImage("app", "v1")
	content := "\ufeff---\nmax-size: 1GiB\ndefault-upstream: file.test\nlog-format: text\nupstream:\nupstreams:\n" +
		"  - name: UP.test\n    url: https://127.0.0.1:1\n    ca-file: " + rig.File(t, string(up.CA())) + "\n"
	config := rig.File(t, strings.ReplaceAll(content, "\n", "\r\n"))
	environment := []string{
		"env", "LARDER_CONFIG=" + config, "LARDER_MAX_SIZE=2Gi", "LARDER_DEFAULT_UPSTREAM=variable.test",
	}
	larder := rig.Serve(t, append(environment, mirrorOf(up, t.TempDir())...))
	require.Contains(t, larder.Output.String(), "max-size=2.0GiB")
	larder.Pull("app", "v1", image)
}

// BenchmarkHugeLayer reports the speed and the peak anonymous memory of a server
// that sends one layer, cold and then cached. It needs Linux, and 20 GiB of disk.
func BenchmarkHugeLayer(b *testing.B) {
	for _, gib := range []int64{2, 20} {
		b.Run(fmt.Sprint(gib, "GiB"), func(b *testing.B) {
			up := rig.Upstream(b, registrytest.Options{})
			blob := up.AddBlob("app", gib<<30)
			for b.Loop() {
				larder := rig.Serve(b, mirrorOf(up, b.TempDir(), "--max-size=25GiB"))
				for _, state := range []string{"cold", "cached"} {
					start := time.Now()
					peak := drainWatchingMemory(b, larder, blob)
					b.ReportMetric(time.Since(start).Seconds()/float64(gib), "s/GiB-"+state)
					b.ReportMetric(float64(peak)/(1<<20), "peak-MiB-"+state)
				}
			}
			b.ReportMetric(float64(up.BytesSent(registrytest.Match{}))/float64(blob.Size)/float64(b.N), "fetched/needed")
		})
	}
}

func drainWatchingMemory(b *testing.B, larder *rig.Larder, blob registrytest.Blob) (peak int64) {
	const step = 16 << 20
	stream := larder.Open(http.MethodGet, rig.BlobPath("app", blob.Digest), "").Stream
	for range blob.Size / step {
		_, err := io.CopyN(io.Discard, stream, step)
		require.NoError(b, err)
		memory, err := larder.AnonymousMemory()
		require.NoError(b, err)
		peak = max(peak, memory)
	}
	return peak
}

// BenchmarkUnknownNames asks for 100,000 repositories that do not exist, and
// reports the server's memory halfway and at the end. It needs Linux.
func BenchmarkUnknownNames(b *testing.B) {
	up := rig.Upstream(b, registrytest.Options{Auth: registrytest.Bearer})
	larder := rig.Serve(b, mirrorOf(up, b.TempDir(), "--client-credentials"))
	for b.Loop() {
		for half := range 2 {
			var clients sync.WaitGroup
			for client := range 10 {
				clients.Go(func() {
					for i := range 5000 {
						larder.Head(rig.ManifestPath(fmt.Sprint("r", half, "/", client, "/", i), "v1"))
					}
				})
			}
			clients.Wait()
			memory, err := larder.AnonymousMemory()
			require.NoError(b, err)
			b.ReportMetric(float64(memory)/(1<<20), fmt.Sprint("MiB-after-", 50_000*(half+1)))
		}
	}
}
