//go:build e2e

package cluster

import (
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
)

// BenchmarkDiscovery has 5,000 Deployments, each with its ReplicaSet, name 1,000 images.
func BenchmarkDiscovery(b *testing.B) {
	const workloads, distinct, steady = 5000, 1000, 45 * time.Second
	for i := range distinct {
		up.AddImage(fmt.Sprint("many/", i), "v1", 1000, 1000, 1000)
	}
	// They are made here at once, where the controller manager would take minutes.
	manager, err := os.ReadFile(bed + "/pid/kube-controller-manager")
	require.NoError(b, err)
	n := newNamespace(b, "many")
	r := install(newNamespace(b, "bench"), "discovery: {refresh: 30s}\nwebhook: {exemptNamespaces: [many]}")
	run(b, "kill", "-STOP", strings.TrimSpace(string(manager)))
	var objects strings.Builder
	for i := range workloads {
		objects.WriteString(deployment(fmt.Sprint("d", i), fmt.Sprintf("upstream.test/many/%d:v1", i%distinct), 0) + "---\n")
	}
	create := n.command("create", "--validate=false", "-f", "-", "-o", `jsonpath={.metadata.uid}{"\n"}`)
	out, err := try(objects.String(), create...)
	require.NoError(b, err, "%.1000s", out)
	objects.Reset()
	for i, uid := range strings.Fields(out) {
		owner := deployment(fmt.Sprint("d", i), fmt.Sprintf("upstream.test/many/%d:v1", i%distinct), 0)
		set := strings.Replace(owner, "Deployment", "ReplicaSet", 1)
		metadata := fmt.Sprintf(`metadata: {annotations: {deployment.kubernetes.io/revision: "1"},
  ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: d%d, uid: %s, controller: true}], `, i, uid)
		objects.WriteString(strings.Replace(set, "metadata: {", metadata, 1) + "---\n")
	}
	out, err = try(objects.String(), n.command("create", "--validate=false", "-f", "-")...)
	require.NoError(b, err, "%.1000s", out)

	// A restart has it read everything at once.
	run(b, "kill", mirrorPID(b))
	restarted := "jsonpath={.status.containerStatuses[0]['restartCount', 'ready']}"
	eventually(b, "1 true", r.command("get", "pod", "larder-0", "-o", restarted)...)
	pid, _ := strconv.Atoi(mirrorPID(b))
	admin := r.admin()
	pause.Until(b.Context(), time.Second, func() bool {
		return admin.Metric("larder_warmlist_images", `state="warm"`) == distinct
	})
	before := writes(b)
	time.Sleep(steady)
	b.ReportMetric(writes(b)-before, "writes-in-45s")
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(b, err)
	var peak float64
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(line, &peak)
	b.ReportMetric(peak/1024, "peak-resident-MiB")
	anonymous, err := child.AnonymousMemory(pid)
	require.NoError(b, err)
	b.ReportMetric(float64(anonymous)/(1<<20), "steady-anonymous-MiB")
	run(b, "kill", "-CONT", strings.TrimSpace(string(manager)))
}

// writes counts the API server's, to every kind that Larder may write to.
func writes(b *testing.B) (sum float64) {
	counted := regexp.MustCompile(`^apiserver_request_total\{.*resource=` +
		`"(events|secrets|configmaps|warmlists|validatingwebhookconfigurations)"` +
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
