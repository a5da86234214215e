//go:build e2e

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

const startupTaint = "larder.dev/unconfigured"

func TestNodeAgent(t *testing.T) {
	theirs := hostsDir + "/other.test/hosts.toml"
	require.NoError(t, os.Mkdir(filepath.Dir(theirs), 0o755))
	require.NoError(t, os.WriteFile(theirs, []byte("# another tool's\n"), 0o644))
	folder := func() string { return run(t, "sh", "-c", "find "+hostsDir+" | sort; cat "+theirs) }
	before := folder()
	apps, events := newNamespace(t, "nodes"), namespace{t, "default"}
	run(t, "kubectl", "taint", "node", "node1", startupTaint+":NoSchedule")
	r := install(newNamespace(t, "agent"), fmt.Sprintf(`
config: {upstream: [other.test]}
tolerations: [{key: %s, operator: Exists}]
discovery: {enabled: false}
webhook: {enabled: false}
nodeAgent: {enabled: true, hostsDir: %s, socket: %s, startupTaint: %[1]s, prePull: {namespaces: [nodes]}}`,
		startupTaint, hostsDir, os.Getenv("CONTAINERD_ADDRESS")))
	// startPod reports whether the mirror fetched the image, or else the node did.
	startPod := func(name string) (mirrored bool) {
		i := push(t, name)
		apps.apply(pod(name, i.tagged, "Always", ""))
		apps.await("Ready", "pod/"+name)
		first := up.Requests(registrytest.Match{Path: string(i.layer.Digest)})[0]
		return strings.HasPrefix(first.Header.Get("User-Agent"), "larder")
	}
	require.True(t, startPod("first"), "the taint keeps it waiting until the node is configured")
	awaitAgent(t, "Proven")
	events.awaitEvent("node1", "HostsLeftAlone", "other.test")

	mirror := mirrorPID(t)
	run(t, "kill", "-STOP", mirror)
	awaitAgent(t, "MirrorDown")
	require.False(t, startPod("frozen"))
	run(t, "kill", "-CONT", mirror)
	awaitAgent(t, "Proven")
	require.True(t, startPod("woken"))

	prePullsUnlessTainted(apps, events)

	r.uninstall()
	require.Equal(t, before, folder())
}

func prePullsUnlessTainted(apps, elsewhere namespace) {
	t := apps.t
	first := push(apps.t, "prepulled")
	second := push(apps.t, "tainted")
	prePulled := func(n namespace, name, want string) string {
		condition := `jsonpath={.status.conditions[?(@.type=="PrePulled")]}`
		return eventually(t, want, n.command("get", "warmlist", name, "-o", condition)...)
	}
	apps.apply(warmList("base", "prePull: true, nodeSelector: {kubernetes.io/os: linux},", first.tagged))
	apps.await("PrePulled", "warmlist/base")
	apps.apply(pod("never", first.tagged, "Never", ""))
	apps.await("Ready", "pod/never")

	// The mirror holds an image whose layer no runtime can unpack.
	up.AddImage("garbage", "v1", 1000)
	garbage := warmList("garbage", "prePull: true,", "upstream.test/garbage:v1")
	apps.apply(warmList("dead", "prePull: true,", dead) + "---\n" + garbage)
	require.Contains(t, prePulled(apps, "dead", "ImageWithheld"), "manifest-unknown")
	require.Contains(t, prePulled(apps, "garbage", "NodeFailed"), "node1: ")
	elsewhere.apply(warmList("stranger", "prePull: true,", second.tagged))
	prePulled(elsewhere, "stranger", "NotAllowed")

	run(t, "kubectl", "taint", "node", "node1", "gpu:NoSchedule")
	prePulled(apps, "base", "NoNodes")
	apps.apply(warmList("later", "prePull: true,", second.tagged))
	prePulled(apps, "later", "NoNodes")
	require.NotContains(t, run(t, "ctr", "-n", "k8s.io", "images", "ls", "-q"), second.tagged)
	run(t, "kubectl", "taint", "node", "node1", "gpu-")
	apps.await("PrePulled", "warmlist/later")
}

func awaitAgent(t *testing.T, state string) {
	t.Helper()
	eventually(t, "larder_node_state", "busybox", "wget", "-qO-", "http://127.0.0.1:5003/metrics")
	agent := rig.NewClient(t, "http://127.0.0.1:5003")
	rig.Eventually(t, "the agent says "+state, func() bool { return agent.Metric("larder_node_state", `"`+state+`"`) == 1 })
}
