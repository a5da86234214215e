package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

// warmBench is a larder process with an upstream of its own. The benchmarks that use it need Linux.
type warmBench struct {
	b      *testing.B
	up     *registrytest.Upstream
	larder *rig.Larder
	client api.Client
}

func newWarmBench(b *testing.B) warmBench {
	up := rig.Upstream(b, registrytest.Options{})
	larder := rig.Serve(b, mirrorOf(up, b.TempDir()))
	return warmBench{b: b, up: up, larder: larder, client: api.Client{Server: larder.Admin.URL}}
}

func (w warmBench) addImages(count int) (references []string) {
	for i := range count {
		repo := fmt.Sprint("team", i%100, "/app")
		w.up.AddImage(repo, fmt.Sprint(i), 1000, 1000)
		references = append(references, fmt.Sprint("up.test/", repo, ":", i))
	}
	return references
}

func (w warmBench) put(name string, request api.Request) warmers.Status {
	status, err := w.client.PutList(w.b.Context(), name, request)
	require.NoError(w.b, err)
	return status
}

func (w warmBench) await(name string) warmers.Status {
	status, err := w.client.List(w.b.Context(), name, 10*time.Minute)
	require.NoError(w.b, err)
	return status
}

func (w warmBench) processorSeconds() float64 {
	process, err := procfs.NewProc(w.larder.Cmd.Process.Pid)
	require.NoError(w.b, err)
	stat, err := process.Stat()
	require.NoError(w.b, err)
	return stat.CPUTime()
}

// warmCost is what it takes to warm one list.
type warmCost struct{ seconds, memory, secondsToVerdict float64 }

func measureWarming(b *testing.B, count int) (cost warmCost) {
	w := newWarmBench(b)
	defer w.larder.Kill()
	references := append(w.addImages(count-1), "up.test/dead@"+string(oci.DigestOf(nil)))
	logged := func(text string) bool { return strings.Contains(w.larder.Output.String(), text) }

	start := time.Now()
	w.put("many", api.Request{Images: references})
	for !logged("warm list failed") {
		memory, err := w.larder.AnonymousMemory()
		require.NoError(b, err)
		cost.memory = max(cost.memory, float64(memory))
		if cost.secondsToVerdict == 0 && logged("manifest-unknown") {
			cost.secondsToVerdict = time.Since(start).Seconds()
		}
		time.Sleep(20 * time.Millisecond)
	}
	cost.seconds = time.Since(start).Seconds()
	require.Contains(b, w.await("many").Detail, fmt.Sprint("1 of ", count))
	return cost
}

// BenchmarkWarmManyImages compares a server that warms 20,000 images with one that warms 2,000.
func BenchmarkWarmManyImages(b *testing.B) {
	for b.Loop() {
		few := measureWarming(b, 2000)
		many := measureWarming(b, 20_000)
		b.ReportMetric(many.seconds, "s-for-20000")
		b.ReportMetric(many.memory/(1<<20), "MiB-for-20000")
		b.ReportMetric(many.secondsToVerdict, "s-to-dead-digest")
		b.ReportMetric(many.seconds/few.seconds, "x-time")
		b.ReportMetric(many.memory/few.memory, "x-memory")
	}
}

// BenchmarkAddOneImage counts what it costs to add an image to a list of 10,000.
func BenchmarkAddOneImage(b *testing.B) {
	const count = 10_000
	for b.Loop() {
		w := newWarmBench(b)
		references := w.addImages(count + 1)
		w.put("many", api.Request{Images: references[:count]})
		require.Equal(b, warmers.Ready, w.await("many").State)

		w.up.ResetCounts()
		var stillWarm float64
		for _, image := range w.put("many", api.Request{Images: references}).Images {
			if image.State == warmers.Warm && image.Reference != references[count] {
				stillWarm++
			}
		}
		require.Equal(b, warmers.Ready, w.await("many").State)
		b.ReportMetric(float64(w.up.Count(registrytest.Match{})), "requests")
		b.ReportMetric(stillWarm, "still-warm")
		w.larder.Kill()
	}
}

// BenchmarkImageInManyLists counts the checks of an image that 100 lists name.
func BenchmarkImageInManyLists(b *testing.B) {
	const refresh, refreshes = 2 * time.Second, 10
	for b.Loop() {
		w := newWarmBench(b)
		request := api.Request{Images: w.addImages(1), Refresh: refresh.String()}
		for i := range 100 {
			w.put(fmt.Sprint("list", i), request)
		}
		require.Equal(b, warmers.Ready, w.await("list99").State)

		w.up.ResetCounts()
		time.Sleep(refreshes * refresh)
		checks := w.up.Count(registrytest.Match{Method: http.MethodHead, Path: "/manifests/0"})
		b.ReportMetric(float64(checks)/refreshes, "checks-per-refresh")
		w.larder.Kill()
	}
}

// BenchmarkIdleLists measures the processor time of a server with 1,000 lists, each of an image of its own.
func BenchmarkIdleLists(b *testing.B) {
	const idle = time.Minute
	for b.Loop() {
		w := newWarmBench(b)
		for i, reference := range w.addImages(1000) {
			name := fmt.Sprint("list", i)
			w.put(name, api.Request{Images: []string{reference}})
			require.Equal(b, warmers.Ready, w.await(name).State)
		}

		before := w.processorSeconds()
		time.Sleep(idle)
		b.ReportMetric(100*(w.processorSeconds()-before)/idle.Seconds(), "%-of-a-core")
		w.larder.Kill()
	}
}

// BenchmarkConsole times what the console asks for, beside the whole list and the whole cache.
func BenchmarkConsole(b *testing.B) {
	const count = 20_000
	w := newWarmBench(b)
	w.put("many", api.Request{Images: w.addImages(count)})
	require.Equal(b, warmers.Ready, w.await("many").State)

	routes := []string{"overview", "warmlists/many/images", "warmlists/many", "cache/search?limit=20", "cache/images"}
	for _, route := range routes {
		b.Run(route, func(b *testing.B) {
			var reply *rig.Reply
			for b.Loop() {
				reply = w.larder.Admin.Get(api.Prefix + route)
			}
			require.Equal(b, http.StatusOK, reply.Status)
			b.ReportMetric(float64(len(reply.Body))/1024, "KiB")
		})
	}
}
