//go:build e2e

package cluster

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/child"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/internal/rig"
)

const (
	manyNodes     = 5000
	manyWorkloads = 5000
	podsEach      = 5
	manyImages    = 1000
)

// BenchmarkDiscovery has 5,000 nodes, nearly all with an agent, and 5,000 Deployments with their ReplicaSets and pods.
func BenchmarkDiscovery(b *testing.B) {
	const steady = 45 * time.Second
	for i := range manyImages {
		up.AddImage(fmt.Sprint("many/", i), "v1", 1000, 1000, 1000)
	}
	up.AddImage("proxy", "v1", 1000)
	newNamespace(b, "many")
	r := install(newNamespace(b, "bench"),
		"discovery: {refresh: 30s}\nwebhook: {exemptNamespaces: [many]}\nnodeAgent: {enabled: true}")
	// The objects are made here at once, where the controller manager would take minutes, and then end the nodes.
	manager, err := os.ReadFile(bed + "/pid/kube-controller-manager")
	require.NoError(b, err)
	run(b, "kill", "-STOP", strings.TrimSpace(string(manager)))
	maker := newMaker(b)
	agents := r.kubectl("get", "daemonset", "larder-agent", "-o", "jsonpath={.metadata.uid}")
	// The uninstall waits for the pods to go, which takes the controller manager, and a kubelet for each.
	b.Cleanup(func() {
		const pods = "/api/v1/namespaces/bench/pods?gracePeriodSeconds=0"
		rig.Eventually(b, "the pods are gone", func() bool {
			_, err := try("", "kubectl", "delete", "--raw", pods)
			return err == nil
		})
	})
	maker.each(manyNodes, func(i int) { maker.agent(i, agents) })
	maker.each(manyWorkloads, maker.workload)
	maker.each(manyNodes, maker.node) // They come last, or Larder would report those whose agent it has yet to see.

	// A restart has it read everything at once.
	run(b, "kill", mirrorPID(b))
	restarted := "jsonpath={.status.containerStatuses[0]['restartCount', 'ready']}"
	eventually(b, "1 true", r.command("get", "pod", "larder-0", "-o", restarted)...)
	pid, _ := strconv.Atoi(mirrorPID(b))
	admin := r.admin()
	ctx, cancel := context.WithTimeout(b.Context(), 5*time.Minute)
	defer cancel()
	warm := pause.Until(ctx, time.Second, func() bool {
		return admin.Metric("larder_warmlist_images", `state="warm"`) == manyImages+1
	})
	require.True(b, warm)
	want := fmt.Sprintf("%d of %d nodes use the mirror, and %d of %d workloads are protected",
		manyNodes-manyNodes/100+1, manyNodes+1, manyWorkloads, manyWorkloads)
	eventually(b, want, "larder", "status", "-n", r.name)
	asked := time.Now()
	run(b, "larder", "status", "-n", r.name)
	b.ReportMetric(time.Since(asked).Seconds(), "status-s")
	cpuBefore := admin.Metric("process_cpu_seconds_total")
	before := writes(b)
	time.Sleep(steady)
	b.ReportMetric(writes(b)-before, "writes-in-45s")
	b.ReportMetric((admin.Metric("process_cpu_seconds_total")-cpuBefore)/steady.Seconds(), "cores")
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(b, err)
	var peak float64
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(line, &peak)
	b.ReportMetric(peak/1024, "peak-resident-MiB")
	anonymous, err := child.AnonymousMemory(pid)
	require.NoError(b, err)
	b.ReportMetric(float64(anonymous)/(1<<20), "steady-anonymous-MiB")
}

// writes counts the API server's, to every kind that Larder may write to but the one Coverage object.
func writes(b *testing.B) (sum float64) {
	counted := regexp.MustCompile(`^apiserver_request_total\{.*resource=` +
		`"(events|secrets|configmaps|warmlists|nodemirrors|validatingwebhookconfigurations)"` +
		`.*verb="(POST|PUT|PATCH|APPLY|DELETE)".* (\S+)`)
	for line := range strings.Lines(run(b, "kubectl", "get", "--raw", "/metrics")) {
		if match := counted.FindStringSubmatch(line); match != nil {
			n, _ := strconv.ParseFloat(match[3], 64)
			sum += n
		}
	}
	require.NotZero(b, sum)
	return sum
}
