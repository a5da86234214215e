//go:build e2e

package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
)

// annotatedDeployment has a pod on each of three nodes, and replaces one at a time.
func annotatedDeployment(reference string, minReadySeconds int) string {
	const apart = `affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}},`
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: web, annotations: {larder.dev/pre-pull: "true"}}
spec:
  replicas: 3
  minReadySeconds: %d
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: %s}
`, minReadySeconds, strings.ReplaceAll(podSpec(reference, "IfNotPresent", apart), "\n", " "))
}

func TestLaterPodsOfARollingUpdateDownloadNothing(t *testing.T) {
	node2.join(t)
	node3.join(t)
	apps := newNamespace(t, "rolling")
	// Spegel needs containerd 2. With another, the agents are told of one that never answers.
	withSpegel := strings.Contains(run(t, "containerd", "--version"), "/v2 ")
	if withSpegel {
		startSpegel(t, allNodes...)
	}
	r := install(newNamespace(t, "ahead"), `
webhook: {enabled: false}
nodeAgent: {enabled: true, spegel: {enabled: true}, prePull: {namespaces: [rolling]}}`)
	apps.apply(annotatedDeployment(push(t, "web-old").tagged, 0))
	apps.kubectl("rollout", "status", "deployment/web")
	apps.awaitEvent("web", "PrePulled", "3 of 3 nodes")

	next := push(t, "web-new")
	// The first new pod takes as long to count as ready as the nodes need, however busy this machine is.
	apps.apply(annotatedDeployment(next.tagged, 500))
	rig.Eventually(t, "every node has the new image", func() bool {
		return !slices.ContainsFunc(allNodes, func(n node) bool {
			return !strings.Contains(n.ctr(t, "images", "ls", "-q"), next.tagged)
		})
	})
	require.Equal(t, "1", apps.kubectl("get", "deployment", "web", "-o", "jsonpath={.status.updatedReplicas}"))
	apps.apply(annotatedDeployment(next.tagged, 0))
	apps.kubectl("rollout", "status", "deployment/web")
	const byAge = `jsonpath={range .items[*]}{.metadata.name} {end}`
	pods := strings.Fields(apps.kubectl("get", "pods", "--sort-by=.metadata.creationTimestamp", "-o", byAge))
	require.Len(t, pods, 3)
	for _, name := range pods[1:] {
		require.Contains(t, apps.awaitEvent(name, "Pulled", next.tagged), "already present on machine")
	}

	status := eventually(t, "3 of 3 nodes use the mirror", "larder", "status", "-n", r.name)
	require.Regexp(t, `Deployment rolling/web +3/3 .* Done`, status)
	require.Equal(t, withSpegel, strings.Contains(status, "3 of 3 nodes ask Spegel before the mirror"), status)
}

// startSpegel does on each node what Spegel's chart would, until the test ends.
func startSpegel(t *testing.T, nodes ...node) {
	for _, n := range nodes {
		address := fmt.Sprintf("10.200.0.1%d:30020", n)
		run(t, n.command("spegel", "configuration", "--mirror-targets", "http://"+address)...)
		// It ends with its input, since a signal would not pass through nsenter.
		command := n.command("sh", "-c", "spegel registry --registry-addr :30020 --bootstrap-kind dns "+
			"--dns-bootstrap-domain spegel.test </dev/null & read -r _; kill -KILL $!")
		spegel := exec.CommandContext(context.WithoutCancel(t.Context()), command[0], command[1:]...)
		input, err := spegel.StdinPipe()
		require.NoError(t, errors.Join(err, spegel.Start()))
		t.Cleanup(func() {
			require.NoError(t, errors.Join(input.Close(), spegel.Wait()))
			for _, folder := range []string{"_default", "_backup"} {
				require.NoError(t, os.RemoveAll(n.hostsDir()+"/"+folder))
			}
		})
	}
}
