//go:build e2e

package rollout

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
)

const (
	mirrorIP  = "10.200.0.2"
	mirrorURL = "http://" + mirrorIP + ":5000"
	adminURL  = "http://" + mirrorIP + ":5001"
	token     = "the-admin-token-of-the-test-bed"
)

// fleet is a mirror and its nodes. The mirror and the agents have only the rights that the chart gives them.
type fleet struct {
	t      testing.TB
	nodes  []*node
	host   host
	mirror program
	// upstreams is the configuration file that the mirror and the agents share.
	upstreams, agentKubeconfig string
}

// newFleet gives each node a link of that many Mbit/s, and the mirror one of twice as many. No agent runs yet.
func newFleet(t testing.TB, nodes, mbits int) *fleet {
	chart := run(t, "helm", "template", "larder", "../../deploy/helm/larder", "-n", "larder", "--set",
		"nodeAgent.enabled=true,nodeAgent.prePull.namespaces={default},nodeAgent.prePull.private=true",
		"--set", "webhook.enabled=false,secretNamespaces={default}")
	apply(t, chart)
	run(t, "kubectl", "wait", "--for=condition=Established", "crd", "--all")
	t.Cleanup(func() {
		run(t, "kubectl", "delete", "nodes,nodemirrors,warmlists,secrets", "--all", "--wait=false")
		run(t, "kubectl", "delete", "-n", "larder", "pods,leases,configmaps", "--all", "--force", "--wait=false")
	})

	f := &fleet{t: t, host: newHost(t, "mirror", mirrorIP, 2*mbits), agentKubeconfig: kubeconfigOf(t, "larder-agent")}
	f.upstreams = rig.File(t, "no-built-in-upstreams: true\nupstreams: [{name: upstream.test, url: 'https://"+bedIP+"'}]\n")
	var objects strings.Builder
	for number := 1; number <= nodes; number++ {
		n := newNode(t, number, mbits)
		f.nodes = append(f.nodes, n)
		fmt.Fprintf(&objects, nodeAndAgentPod, n.name)
	}
	runWithInput(t, objects.String(), "kubectl", "create", "-f", "-")
	run(t, "kubectl", "taint", "nodes", "--all", "node.kubernetes.io/not-ready-")
	f.startMirror()
	return f
}

const nodeAndAgentPod = `---
{apiVersion: v1, kind: Node,
 metadata: {name: %[1]s, labels: {kubernetes.io/hostname: %[1]s, kubernetes.io/os: linux, kubernetes.io/arch: amd64}}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: larder, name: agent-%[1]s},
 spec: {nodeName: %[1]s, serviceAccountName: larder-agent, containers: [{name: agent, image: larder}]}}
`

func apply(t testing.TB, objects string) { runWithInput(t, objects, "kubectl", "apply", "-f", "-") }

// kubeconfigOf returns the path of a kubeconfig with the token of one of the chart's service accounts.
func kubeconfigOf(t testing.TB, account string) string {
	admin, err := os.ReadFile(os.Getenv("KUBECONFIG"))
	require.NoError(t, err)
	secret := strings.TrimSpace(run(t, "kubectl", "create", "token", "-n", "larder", account, "--duration=3h"))
	config := regexp.MustCompile(`user: \{.*?\}`).ReplaceAllString(string(admin), "user: {token: "+secret+"}")
	return rig.File(t, strings.Replace(config, "context: {", "context: {namespace: larder, ", 1))
}

func (f *fleet) startMirror() {
	f.mirror = f.host.start("larder", "larder", "serve", "--config", f.upstreams, "--data-dir", f.host.dir,
		"--listen", ":5000", "--admin-listen", ":5001", "--admin-token-file", rig.File(f.t, token), "--tag-ttl", "0s",
		"--client-credentials", "--allow-plaintext-credentials",
		"--kubernetes", "cluster", "--kubeconfig", kubeconfigOf(f.t, "larder"),
		"--pre-pull-configmap", "larder-pre-pull", "--pre-pull-namespace", "default", "--pre-pull-private")
	f.host.awaitAnswer(adminURL + "/readyz")
}

// startAgent starts one that leaves nothing behind when it stops, as in an uninstall.
func (f *fleet) startAgent(n *node) {
	n.agent = n.start("agent", "larder", "node-agent", "--config", f.upstreams, "--kubeconfig", f.agentKubeconfig,
		"--node-name", n.name, "--pod-name", "agent-"+n.name, "--agent-listen", ":5003",
		"--mirror", mirrorURL, "--spegel", n.spegelAddress(), "--hosts-dir", n.hostsDir(), "--runtime-socket", n.socket(),
		"--pre-pull-configmap", "larder-pre-pull")
}

func (f *fleet) startAgents() {
	for _, n := range f.nodes {
		f.startAgent(n)
	}
	for _, n := range f.nodes {
		n.awaitState("Proven")
	}
}

func (n *node) awaitState(state string) {
	metrics := "http://" + n.address + ":5003"
	n.awaitAnswer(metrics + "/metrics")
	rig.Eventually(n.t, n.name+" is "+state, func() bool {
		return rig.NewClient(n.t, metrics).Metric("larder_node_state", fmt.Sprintf("state=%q", state)) == 1
	})
}

// installSpegel puts it on every node, whose agents must be running.
func (f *fleet) installSpegel(args ...string) {
	for _, n := range f.nodes {
		n.configureSpegel()
		n.startSpegel(args...)
	}
	for _, n := range f.nodes {
		n.awaitBehindSpegel()
	}
}

func (h host) awaitAnswer(url string) {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	require.EventuallyWithT(h.t, func(t *assert.CollectT) {
		request, err := http.NewRequestWithContext(h.t.Context(), http.MethodGet, url, nil)
		require.NoError(t, err)
		response, err := client.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusOK, response.StatusCode)
	}, 30*time.Second, 100*time.Millisecond, "%s does not answer", url)
}

func (f *fleet) admin() rig.Client {
	return rig.NewClient(f.t, adminURL).With("Authorization", "Bearer "+token)
}

// sent is how many bytes the mirror has served.
func (f *fleet) sent() float64 { return f.admin().Metric("larder_served_bytes_total") }

// declare makes a WarmList of one image, and waits until the mirror has it. more is further fields of its spec.
func (f *fleet) declare(i image, more string) {
	apply(f.t, fmt.Sprintf("apiVersion: larder.dev/v1alpha1\nkind: WarmList\nmetadata: {name: %s}\nspec: {images: [%q], %s}",
		i.repo, i.reference, more))
	run(f.t, "kubectl", "wait", "--for=condition=Ready", "warmlist/"+i.repo, "--timeout=90s")
}
