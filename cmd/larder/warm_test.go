package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

func TestListAcceptedJustBeforeAKillIsFinishedAfterIt(t *testing.T) {
	t.Parallel()
	up, dir := rig.Upstream(t, registrytest.Options{}), t.TempDir()
	image := up.AddImage("app", "v1", 1<<20)
	release := up.Inject(registrytest.Fault{Hang: true})
	larder := rig.Serve(t, mirrorOf(up, dir))
	reply := larder.Admin.Open(http.MethodPut, api.Prefix+"warmlists/base", "up.test/app:v1")
	require.Equal(t, http.StatusCreated, reply.Status)
	larder.Kill()
	release()

	larder = rig.Serve(t, mirrorOf(up, dir))
	status, err := api.Client{Server: larder.Admin.URL}.List(t.Context(), "base", time.Minute)
	require.NoError(t, err)
	require.Equal(t, warmers.Ready, status.State)
	larder.Kill() // Ready is durable too.
	up.Stop()
	rig.Serve(t, mirrorOf(up, dir)).Pull("app", "v1", image)
}

// BenchmarkWarmManyImages compares a server that warms 10,000 images with one that warms 1,000. It needs Linux.
func BenchmarkWarmManyImages(b *testing.B) {
	measure := func(count int) (seconds, memory, verdictSeconds float64) {
		up := rig.Upstream(b, registrytest.Options{})
		request := api.Request{Images: []string{"up.test/dead@" + string(oci.DigestOf(nil))}}
		for i := range count {
			up.AddImage(fmt.Sprint("team", i%100, "/app"), fmt.Sprint(i), 1000, 1000)
			request.Images = append(request.Images, fmt.Sprint("up.test/team", i%100, "/app:", i))
		}
		larder := rig.Serve(b, mirrorOf(up, b.TempDir()))
		defer larder.Kill()
		start := time.Now()
		_, err := api.Client{Server: larder.Admin.URL}.PutList(b.Context(), "many", request)
		require.NoError(b, err)
		for ; !strings.Contains(larder.Output.String(), "warm list failed"); time.Sleep(20 * time.Millisecond) {
			now, err := larder.AnonymousMemory()
			require.NoError(b, err)
			memory = max(memory, float64(now))
			if verdictSeconds == 0 && strings.Contains(larder.Output.String(), "manifest-unknown") {
				verdictSeconds = time.Since(start).Seconds()
			}
		}
		seconds = time.Since(start).Seconds()
		status, err := api.Client{Server: larder.Admin.URL}.List(b.Context(), "many", 0)
		require.NoError(b, err)
		require.Contains(b, status.Detail, fmt.Sprint("1 of ", count+1))
		return seconds, memory, verdictSeconds
	}
	for b.Loop() {
		fewSeconds, fewMemory, _ := measure(1000)
		seconds, memory, verdict := measure(10_000)
		b.ReportMetric(seconds, "s-for-10000")
		b.ReportMetric(memory/(1<<20), "MiB-for-10000")
		b.ReportMetric(verdict, "s-to-dead-digest")
		b.ReportMetric(seconds/fewSeconds, "x-time")
		b.ReportMetric(memory/fewMemory, "x-memory")
	}
}
