//go:build e2e

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/loadtest"
	"github.com/larder/larder/registry/registrytest"
)

// BenchmarkCrowdUnderTheChartsMemoryLimit has many nodes pull one 8 MiB image of 3 layers at once.
// It fails if a pull does, as when the kernel ends the server.
func BenchmarkCrowdUnderTheChartsMemoryLimit(b *testing.B) {
	b.Run("1000-cached", func(b *testing.B) { benchmarkCrowd(b, 1000, true) })
	b.Run("5000-cached", func(b *testing.B) { benchmarkCrowd(b, 5000, true) })
	b.Run("5000-cold", func(b *testing.B) { benchmarkCrowd(b, 5000, false) })
}

func benchmarkCrowd(b *testing.B, nodes int, cached bool) {
	up := rig.Upstream(b, registrytest.Options{})
	image := up.AddImage("app", "v1", 4*mib, 3*mib, mib)
	group := newMemoryCgroup(b, chartMemoryLimit(b))
	for b.Loop() {
		serve := rig.ServeCommand(b.TempDir(), "--upstream=up.test="+up.URL, "--default-upstream=up.test")
		larder := rig.Serve(b, group.command(serve))
		if cached {
			larder.Pull("app", "v1", image)
		}
		result := rollOut(b, larder, nodes)
		require.Zero(b, result.Failed, result.Errors)
		b.ReportMetric(result.Pull.P50, "s-median-pull")
		larder.Kill()
	}
	group.reportPeaks(b)
}

func TestServerTakesItsMemoryLimitFromItsCgroup(t *testing.T) {
	group := newMemoryCgroup(t, 400*mib)
	larder := rig.Serve(t, group.command(rig.ServeCommand(t.TempDir())))
	require.Contains(t, larder.Output.String(), `msg="the garbage collector has a memory limit" limit=300MiB`)
}

func rollOut(b *testing.B, larder *rig.Larder, nodes int) loadtest.Result {
	out, _ := exec.CommandContext(b.Context(), "larder", "loadtest", "up.test/app:v1", "--target", larder.URL,
		"--nodes", strconv.Itoa(nodes), "--no-verify", "--allow-public-pulls", "-o", "json").Output()
	var report loadtest.Report
	require.NoError(b, json.Unmarshal(out, &report))
	require.Equal(b, nodes, report.Targets[0].Pulls)
	return report.Targets[0]
}

func chartMemoryLimit(b *testing.B) int64 {
	rendered := run(b, "helm", "template", "larder", chart)
	limit := regexp.MustCompile(`"?limits"?:\W+memory\W+(\w+)`).FindStringSubmatch(rendered)
	require.NotNil(b, limit, rendered)
	quantity := resource.MustParse(limit[1])
	return quantity.Value()
}

// memoryCgroup caps the memory of the programs that run in it, as a container's limit does.
type memoryCgroup struct {
	dir string
	// peakFiles hold the highest use so far, by unit. Version 1 counts and caps the buffers of sockets apart.
	peakFiles map[string]string
}

func newMemoryCgroup(t testing.TB, limit int64) memoryCgroup {
	own, err := os.ReadFile("/proc/self/cgroup")
	require.NoError(t, err)
	name := "larder-e2e-" + rand.Text()

	// Version 2 gives no controllers to the children of a cgroup that has processes, such as the caller's.
	group := memoryCgroup{dir: filepath.Join("/sys/fs/cgroup", name)}
	group.peakFiles = map[string]string{"peak-MiB": "memory.peak"}
	limitFiles := []string{"memory.max"}
	if version1 := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(own); version1 != nil {
		group.dir = filepath.Join("/sys/fs/cgroup/memory", string(version1[1]), name)
		group.peakFiles = map[string]string{
			"peak-MiB":        "memory.max_usage_in_bytes",
			"peak-socket-MiB": "memory.kmem.tcp.max_usage_in_bytes",
		}
		limitFiles = []string{"memory.limit_in_bytes", "memory.kmem.tcp.limit_in_bytes"}
	}

	require.NoError(t, os.Mkdir(group.dir, 0o755))
	t.Cleanup(func() { require.NoError(t, os.Remove(group.dir)) })
	for _, file := range limitFiles {
		require.NoError(t, os.WriteFile(filepath.Join(group.dir, file), []byte(strconv.FormatInt(limit, 10)), 0))
	}
	return group
}

// command makes a command run in the cgroup.
func (c memoryCgroup) command(command []string) []string {
	return append([]string{"sh", "-c", `echo 0 >"$0/cgroup.procs" && exec "$@"`, c.dir}, command...)
}

// reportPeaks reports the most memory that the cgroup has had, page cache included.
func (c memoryCgroup) reportPeaks(b *testing.B) {
	for unit, file := range c.peakFiles {
		text, err := os.ReadFile(filepath.Join(c.dir, file))
		require.NoError(b, err)
		bytes, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
		require.NoError(b, err)
		b.ReportMetric(bytes/mib, unit)
	}
}
