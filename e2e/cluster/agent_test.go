//go:build e2e

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/registrytest"
)

const startupTaint = "larder.dev/unconfigured"

func TestNodeAgent(t *testing.T) {
	hostsDir := node1.hostsDir()
	theirs := hostsDir + "/other.test/hosts.toml"
	require.NoError(t, os.Mkdir(filepath.Dir(theirs), 0o755))
	require.NoError(t, os.WriteFile(theirs, []byte("# another tool's\n"), 0o644))
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(filepath.Dir(theirs))) })
	folder := func() string { return run(t, "sh", "-c", "find "+hostsDir+" | sort; cat "+theirs) }
	before := folder()
	apps, events := newNamespace(t, "nodes"), namespace{t, "default"}
	run(t, "kubectl", "taint", "node", "node1", startupTaint+":NoSchedule")
	r := install(newNamespace(t, "agent"), fmt.Sprintf(`
config: {upstream: [other.test]}
tolerations: [{key: %s, operator: Exists}]
discovery: {selector: discovered=never}
webhook: {enabled: false}
nodeAgent: {enabled: true, startupTaint: %[1]s, prePull: {namespaces: [nodes]}}`, startupTaint))
	// startPod reports whether the mirror fetched the image, or else the node did.
	startPod := func(name string) (mirrored bool) {
		i := push(t, name)
		apps.apply(pod(name, i.tagged, "Always", ""))
		apps.await("Ready", "pod/"+name)
		first := up.Requests(registrytest.Match{Path: string(i.layer.Digest)})[0]
		return strings.HasPrefix(first.Header.Get("User-Agent"), "larder")
	}
	require.True(t, startPod("first"), "the taint keeps it waiting until the node is configured")
	node1.awaitAgent(t, "Proven")
	events.awaitEvent("node1", "HostsLeftAlone", "other.test")

	// This pull starts before the agent can have noticed, and ends only when the kubelet ends the mirror.
	run(t, "kill", "-STOP", mirrorPID(t))
	frozen := time.Now()
	require.False(t, startPod("frozen"))
	t.Logf("a pod that was made as the mirror hung was ready after %.0f s", time.Since(frozen).Seconds())
	events.awaitEvent("node1", "MirrorDown", "does not answer")
	node1.awaitAgent(t, "Proven")
	require.True(t, startPod("woken"))

	prePullsUnlessTainted(apps, events)
	t.Run("console", func(t *testing.T) { consoleShowsCoverage(t, r.in(t), apps.with(t)) })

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
	require.NotContains(t, node1.ctr(t, "images", "ls", "-q"), second.tagged)
	run(t, "kubectl", "taint", "node", "node1", "gpu-")
	apps.await("PrePulled", "warmlist/later")
}
