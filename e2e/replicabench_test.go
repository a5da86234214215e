//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

// BenchmarkReplicaRollout has 30 nodes pull one cold 64 MiB image over a link of 32 MiB/s.
func BenchmarkReplicaRollout(b *testing.B) {
	const nodes = 30
	for _, n := range []int{1, 3, 6} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			f := startFleet(b, registrytest.Options{Bandwidth: 32 * mib, Latency: 20 * time.Millisecond}, n)
			commands := func() (sum float64) {
				for _, r := range f.replicas {
					sum += r.Metric("larder_redis_commands_total")
				}
				return sum
			}
			var images []registrytest.Image
			for i := range b.N {
				images = append(images, f.up.AddImage("app", fmt.Sprint(i), 20*mib, 32*mib, 8*mib, 4*mib))
			}
			before := commands()
			b.ResetTimer()
			for i, image := range images {
				var all sync.WaitGroup
				for node := range nodes {
					all.Go(func() { f.replicas[node%n].pullUnhashed(fmt.Sprint(i), image) })
				}
				all.Wait()
			}
			b.StopTimer()
			b.ReportMetric(b.Elapsed().Seconds()/2/float64(b.N), "x-link-time")
			b.ReportMetric(float64(f.up.BytesSent(match{}))/(64*mib)/float64(b.N), "x-bytes")
			b.ReportMetric((commands()-before)/nodes/float64(b.N), "redis-commands/pull")
			f.replicas[n-1].Pull("app", "0", images[0])
		})
	}
}

// pullUnhashed spares the cores that the nodes share with the replicas. It takes three blobs at a
// time, as containerd does.
func (r *replica) pullUnhashed(tag string, image registrytest.Image) {
	r.Head(rig.ManifestPath("app", tag))
	r.Want(r.Get(rig.ManifestPath("app", image.Digest)), image.Digest)
	var blobs errgroup.Group
	blobs.SetLimit(3)
	for _, blob := range append([]registrytest.Blob{image.Config}, image.Layers...) {
		blobs.Go(func() error {
			reply := r.Open(http.MethodGet, rig.BlobPath("app", blob.Digest), "")
			// Hiding Discard's ReadFrom lets the large buffer be used.
			n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, reply.Stream, make([]byte, 256<<10))
			if n != blob.Size {
				return fmt.Errorf("%d bytes of %d: %w", n, blob.Size, err)
			}
			return reply.Stream.Close()
		})
	}
	assert.NoError(r.t, blobs.Wait())
}

// BenchmarkReplicaFailure reports the longest wait that each failure causes.
func BenchmarkReplicaFailure(b *testing.B) {
	for _, end := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		b.Run("downloader "+end.String(), func(b *testing.B) {
			f := startFleet(b, registrytest.Options{}, 3)
			blob := f.up.AddBlob("app", 3*mib)
			f.up.Inject(fault{StallAt: 2 * mib, Times: 1})
			var last *rig.Reply
			for _, r := range f.replicas {
				last = r.Open(http.MethodGet, rig.BlobPath("app", blob.Digest), "").Take(2 * mib)
			}
			signal(b, f.replicas[0].Process, end)
			b.ReportMetric(seconds(func() { f.replicas[2].Want(last.Finish(), blob.Digest) }), "s-pause")
		})
		b.Run("Redis "+end.String(), func(b *testing.B) {
			f := startFleet(b, registrytest.Options{}, 3)
			r, cached, cold := f.replicas[0], f.up.AddImage("app", "cached", mib), f.up.AddImage("app", "cold", mib)
			r.Pull("app", "cached", cached)
			r.edit(http.MethodPut, "warmlists/base", "up.test/app:cached")
			r.requireReady("base")
			signal(b, f.redis, end)
			b.ReportMetric(seconds(func() { r.Pull("app", "cached", cached) }), "s-cached-pull")
			b.ReportMetric(seconds(func() { r.Pull("app", "cold", cold) }), "s-cold-pull")
			f.redis.Kill()
			startRedis(b, f.redisPort)
			b.ReportMetric(seconds(func() {
				joined := f.add()
				rig.Eventually(b, "the list is back", func() bool { return joined.list("base").Revision == 1 })
			}), "s-lists-back")
			require.NotEmpty(b, r.list("base").Images)
		})
	}
}

func seconds(work func()) float64 {
	start := time.Now()
	work()
	return time.Since(start).Seconds()
}
