package server

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

func drain(b *testing.B, c rig.Client, path string) {
	reply := c.Open(http.MethodGet, path, "")
	if _, err := io.Copy(io.Discard, reply.Stream); err != nil || reply.Status != http.StatusOK {
		b.Error(reply.Status, err)
	}
	_ = reply.Stream.Close()
}

// BenchmarkHit sets each hit beside a bare net/http handler that sends as many
// bytes from memory. Both figures include the client.
func BenchmarkHit(b *testing.B) {
	s := newStack(b, registrytest.Options{}, "--tag-ttl=1h").run(b)
	image := s.up.AddImage("app", "v1", 16<<20)
	s.puller.Pull("app", "v1", image)
	for _, c := range []struct {
		name, path string
		body       []byte
	}{
		{"manifest", rig.ManifestPath("app", image.Digest), image.Body},
		{"tag", rig.ManifestPath("app", "v1"), image.Body},
		{"16MiB-blob", rig.BlobPath("app", image.Layers[0].Digest), image.Layers[0].Bytes()},
	} {
		bare := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(c.body) }))
		for i, client := range []rig.Client{s.puller, rig.NewClient(b, bare.URL)} {
			b.Run(c.name+"/"+[]string{"larder", "bare"}[i], func(b *testing.B) {
				b.ReportAllocs()
				b.SetBytes(int64(len(c.body)))
				for b.Loop() {
					drain(b, client, c.path)
				}
			})
		}
		bare.Close()
	}
}

func BenchmarkSharedDownload(b *testing.B) {
	const size = 16 << 20
	for _, clients := range []int{1, 32} {
		b.Run(fmt.Sprint(clients, "-clients"), func(b *testing.B) {
			s := newStack(b, registrytest.Options{}, "--max-size=256MiB").run(b)
			b.ReportAllocs()
			b.SetBytes(size * int64(clients))
			for b.Loop() {
				b.StopTimer()
				path := rig.BlobPath("app", s.up.AddBlob("app", size).Digest)
				b.StartTimer()
				var pulls sync.WaitGroup
				for range clients {
					pulls.Go(func() { drain(b, s.puller, path) })
				}
				pulls.Wait()
			}
			require.Positive(b, s.up.BytesSent(registrytest.Match{}))
			b.ReportMetric(float64(s.up.BytesSent(registrytest.Match{}))/float64(b.N*size), "fetched/needed")
		})
	}
}

// BenchmarkHitByCacheSize asks for blobs all over caches of two sizes, in turns, in one run.
func BenchmarkHitByCacheSize(b *testing.B) {
	type cache struct {
		*stack
		paths []string
		took  time.Duration
	}
	var caches []*cache
	for _, count := range []int{20_000, 200_000} {
		c := &cache{stack: newStack(b, registrytest.Options{}).run(b)}
		for range count {
			c.paths = append(c.paths, rig.BlobPath("app", c.up.AddBlob("app", 1000).Digest))
		}
		var fillers sync.WaitGroup
		for part := range slices.Chunk(c.paths, count/40) {
			fillers.Go(func() {
				for _, path := range part {
					drain(b, c.puller, path)
				}
			})
		}
		fillers.Wait()
		c.up.Stop()
		caches = append(caches, c)
	}
	for b.Loop() {
		for _, c := range caches {
			start := time.Now()
			for range 200 {
				drain(b, c.puller, c.paths[rand.N(len(c.paths))])
			}
			c.took += time.Since(start)
		}
	}
	b.ReportMetric(float64(caches[1].took)/float64(caches[0].took), "x-at-200000")
}
