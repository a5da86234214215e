package kube

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
)

const install = "larder"

// awaitRisk waits until a workload's first risk has a cause. With no cause, it waits until the workload is protected.
func (c *cluster) awaitRisk(name string, cause coverage.Cause) (found coverage.Workload) {
	c.t.Helper()
	rig.Eventually(c.t, fmt.Sprintf("%s has the risk %q", name, cause), func() bool {
		return slices.ContainsFunc(c.controller.Coverage().Workloads, func(w coverage.Workload) bool {
			found = w
			return w.Name == name && (w.Protected && cause == "" || !w.Protected && w.Risks[0].Cause == cause)
		})
	})
	return found
}

func (c *cluster) awaitSummary(state coverage.State) (summary coverageSummary) {
	c.t.Helper()
	rig.Eventually(c.t, "the Coverage object says "+string(state), func() bool {
		summary = k8stest.Get[struct{ Report coverageSummary }](c.api, "coverages", "", coverageName).Report
		return summary.State == state
	})
	return summary
}

func (c *cluster) awaitNodeMirror(node, state string) (report k8s.NodeReport) {
	c.t.Helper()
	rig.Eventually(c.t, node+" is reported as "+state, func() bool {
		report = k8stest.Get[struct{ Report k8s.NodeReport }](c.api, "nodemirrors", "", node).Report
		return report.State == state
	})
	return report
}

func (c *cluster) applyOwn(kind, name, spec, podSpec string) {
	c.api.Apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {namespace: larder, name: %s},
		spec: {%s template: {spec: {%s}}}}`, kind, name, spec, podSpec))
}

// runAgent does what the DaemonSet and the agent would.
func (c *cluster) runAgent(node string) {
	c.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: {nodeName: %s},
		status: {containerStatuses: [{state: {running: {}}}]},
		metadata: {namespace: larder, name: agent-%[1]s, labels: {app.kubernetes.io/component: agent},
		ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: larder-agent, uid: u, controller: true}]}}`, node))
	rig.Eventually(c.t, "the mirror leaves the node to its agent", func() bool {
		nodes := c.controller.Coverage().Nodes
		return slices.ContainsFunc(nodes, func(n coverage.Node) bool { return n.Name == node && n.State == "Starting" })
	})
	rig.Eventually(c.t, "the agent's report stands", func() bool {
		c.api.Apply(fmt.Sprintf(`{apiVersion: larder.dev/v1alpha1, kind: NodeMirror, metadata: {name: %s},
			report: {state: Proven, fromAgent: true, registries: [up.test], confirmed: %q}}`,
			node, time.Now().Format(time.RFC3339)))
		nodes := c.controller.Coverage().Nodes
		return slices.ContainsFunc(nodes, func(n coverage.Node) bool { return n.Name == node && !n.AtRisk })
	})
}

func TestEachRiskHasItsCauseAndFix(t *testing.T) {
	c := newCluster(t)
	c.applyMalformedSecret("malformed")
	c.api.Apply(k8stest.Secret(team, "opaque", "Opaque", ".dockerconfigjson", "{}"))
	c.up.AddImage("big", "v1", 2<<20)
	with := func(secret string) string { return "imagePullSecrets: [{name: " + secret + "}], " }
	tests := map[string]struct {
		pod   string
		cause coverage.Cause
		fix   string
	}{
		"fine":           {pod: pod("up.test/app:v1")},
		"needless-login": {pod: with("missing") + pod("up.test/app:v1")},
		"unmirrored":     {pod("else.test/app:v1"), coverage.RegistryNotMirrored, "add else.test to config.upstream"},
		"typo":           {pod("up.test/app:typo"), coverage.GoneUpstream, "larder cache import"},
		"invalid":        {pod("up.test/App:v1"), coverage.InvalidReference, "correct the reference"},
		"big":            {pod("up.test/big:v1"), coverage.OverBudget, "discovery.budget"},
		"no-login":       {pod("up.test/secret:v1"), coverage.Denied, "a pull secret"},
		"missing":        {with("missing") + pod("up.test/secret:v1"), coverage.SecretNotReadable, "create secret"},
		"opaque":         {with("opaque") + pod("up.test/secret:v1"), coverage.SecretNotReadable, "create secret"},
		"malformed":      {with("malformed") + pod("up.test/app:v1"), coverage.SecretNotReadable, "fails every pull"},
	}
	for name, test := range tests {
		c.api.Apply(deployment(name, test.pod))
	}
	c.start(Config{Discover: true})
	for name, test := range tests {
		if w := c.awaitRisk(name, test.cause); test.cause != "" {
			require.Contains(t, w.Risks[0].Fix, test.fix, name)
		}
	}
	require.Equal(t, map[string]int64{"protected": 2, "at-risk": 8}, c.metrics.Gauge("larder_workloads"))

	c.applyWarmList("big", `images: ["up.test/big:v1"]`)
	c.awaitRisk("big", "")
}

func TestPrivateImageIsAtRiskUntilTheMirrorMayReadItsSecretAndServeIt(t *testing.T) {
	c := newCluster(t)
	c.applyPullSecret("login")
	c.api.Apply(deployment("web", "imagePullSecrets: [{name: login}], "+pod("up.test/secret:v1")))
	allow := c.api.Break("secrets", k8stest.Forbidden)
	c.servesPrivate = false
	c.start(Config{Discover: true})
	require.Equal(t, "add team to secretNamespaces", c.awaitRisk("web", coverage.SecretNotReadable).Risks[0].Fix)

	allow()
	require.Contains(t, c.awaitRisk("web", coverage.PrivateNotCached).Risks[0].Fix, "set clientCredentials")

	c.servesPrivate = true
	c.start(Config{Discover: true})
	c.awaitRisk("web", "")
}

func TestWorkloadOutsideDiscoveryIsAtRiskUnlessListedOrIgnored(t *testing.T) {
	c := newCluster(t)
	c.api.Apply(deployment("web", pod("up.test/app:v1")))
	c.start(Config{Discover: true, NamespaceSelector: "warm=yes"})
	c.awaitRisk("web", coverage.NotDiscovered)

	c.applyWarmList("base", `images: ["up.test/app:v1"]`)
	c.awaitRisk("web", "")

	c.applyNamespace(team, "larder.dev/coverage: ignore")
	rig.Eventually(t, "no workload counts", func() bool { return len(c.controller.Coverage().Workloads) == 0 })
}

func TestWhatCannotBeSeenIsNotCalledProtected(t *testing.T) {
	c := newCluster(t)
	c.applyOwn("Deployment", "web", "", pod("up.test/app:v1"))
	c.applyNamespace("larder", "")
	c.api.Break("jobs", k8stest.Forbidden)
	for says, config := range map[string]Config{
		"set discovery.enabled":        {},
		"jobs.batch cannot be watched": {Discover: true},
		"whether nodes use the mirror": {Discover: true, Namespaced: true},
	} {
		c.start(config)
		rig.Eventually(t, "the report says: "+says, func() bool {
			report := c.controller.Coverage()
			return report.Summary.State == coverage.Unknown && strings.Contains(fmt.Sprint(report.Unknown), says)
		})
	}
}

func TestImageThatNamesTheMirrorNeedsNoNode(t *testing.T) {
	c := newCluster(t)
	c.applyNode("bare", "amd64", "")
	c.api.Apply(deployment("web", pod("mirror.test:5000/up.test/app:v1")))
	c.start(Config{Discover: true, ExternalHost: "mirror.test"})
	require.Equal(t, []string{"up.test/app:v1"}, c.awaitRisk("web", "").Images)
}

func TestKubectlShowsNodesAndTheSummary(t *testing.T) {
	c := newCluster(t)
	c.applyOwn("DaemonSet", "larder-agent", "", "")
	c.applyNode("plain", "amd64", "")
	c.applyNode("gpu", "amd64", "taints: [{key: gpu, effect: NoSchedule}]")
	c.api.Apply(deployment("web", pod("up.test/app:v1")))
	c.api.Apply(deployment("model", "tolerations: [{key: gpu, operator: Exists}], "+pod("up.test/app:v2")))
	c.start(Config{Discover: true, Install: install})
	c.awaitNodeMirror("plain", "NoAgent")
	require.Equal(t, "add {key: gpu, operator: Exists} to nodeAgent.tolerations", c.awaitNodeMirror("gpu", "Tainted").Fix)

	c.runAgent("plain")
	c.awaitRisk("web", "")
	require.Contains(t, c.awaitRisk("model", coverage.NodeWithoutMirror).Risks[0].Detail, "it may run on gpu")
	require.Equal(t, map[string]int64{"Proven": 1, "Tainted": 1}, c.metrics.Gauge("larder_nodes"))
	require.Contains(t, fmt.Sprint(c.awaitSummary(coverage.AtRisk).AtRisk), "Deployment team/model")

	c.runAgent("gpu")
	summary := c.awaitSummary(coverage.Protected)
	want := coverage.Summary{State: coverage.Protected, Nodes: 2, NodesUsingMirror: 2, Workloads: 2, WorkloadsProtected: 2}
	require.Equal(t, want, summary.Summary)
	require.False(t, summary.Confirmed.IsZero())

	c.api.Apply(deployment("capitals", pod("Up.Test/app:v1")))
	require.Contains(t, c.awaitRisk("capitals", coverage.NodeWithoutMirror).Risks[0].Fix, "lower case")

	c.api.Delete("pods", "larder", "agent-plain")
	c.awaitNodeMirror("plain", "NoAgent")
}

func TestListsAreNotReadyWithLarderScaledToZero(t *testing.T) {
	c := newCluster(t)
	c.applyOwn("StatefulSet", install, "replicas: 1,", "")
	c.applyWarmList("base", `images: ["up.test/app:v1"]`)
	c.start(Config{Install: install})
	c.awaitCondition("base", "Ready", "Warm")

	c.applyOwn("StatefulSet", install, "replicas: 0,", "")
	rig.Eventually(t, "the change is seen", c.controller.scaledToZero)
	c.stop()
	c.awaitCondition("base", "Ready", "Stopped")
	c.awaitSummary(stopped)

	c.applyOwn("StatefulSet", install, "replicas: 1,", "")
	c.start(Config{Install: install})
	c.awaitCondition("base", "Ready", "Warm")
}

func TestOwnImagesArePinnedWithoutDiscovery(t *testing.T) {
	c := newCluster(t)
	c.api.Apply(k8stest.PullSecret("larder", "own", rig.Host, "robot", "pw"))
	c.applyOwn("StatefulSet", install, "", pod("up.test/app:v1", "elsewhere.test/helpers:v1"))
	c.applyOwn("DaemonSet", "larder-agent", "", "imagePullSecrets: [{name: own}], "+pod("up.test/secret:v1"))
	c.budget = 1
	c.start(Config{Install: install})
	c.awaitWarm("up.test/app:v1", "up.test/secret:v1")
	require.Equal(t, warmers.Key{Source: "cluster", Namespace: "larder", Name: "own:larder"}, c.warmer.Statuses()[0].Key)
}

func TestWebhookThatIsNeverCalledIsReported(t *testing.T) {
	c := newCluster(t)
	c.start(Config{Install: install, Admission: true})
	c.awaitWarning("the API server does not call the webhook")
	require.Equal(t, map[string]int64{"": 0}, c.metrics.Gauge("larder_webhook_called"))

	answer := c.send(c.controller.Webhook(), review{path: "/probe", object: "{}"})
	require.False(t, answer.Allowed)
	c.api.DenyDryRuns("admission webhook denied the request: " + answer.Result.Message)
	rig.Eventually(t, "the warning goes", func() bool { return len(c.controller.Warnings()) == 0 })
	require.Equal(t, map[string]int64{"": 1}, c.metrics.Gauge("larder_webhook_called"))
}

func TestImageThatLacksANodesPlatformIsAtRisk(t *testing.T) {
	c := newCluster(t)
	node := func(name, architecture string) {
		c.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s,
			labels: {kubernetes.io/os: linux, kubernetes.io/arch: %s, larder.dev/coverage: static}}}`, name, architecture))
	}
	node("intel", "amd64")
	node("arm", "arm64")
	amd := c.up.AddPlatformImage("both", "", "linux/amd64", 100)
	c.up.AddIndex("both", "v1", amd, c.up.AddPlatformImage("both", "", "linux/arm64", 100))
	c.api.Apply(deployment("both", pod("up.test/both:v1")))
	c.api.Apply(deployment("anywhere", pod("up.test/app:v1")))
	c.api.Apply(deployment("on-intel", "nodeSelector: {kubernetes.io/arch: amd64}, "+pod("up.test/app:v1")))
	c.start(Config{Discover: true})
	assess := func() {
		c.awaitRisk("both", "")
		c.awaitRisk("on-intel", "")
		risk := c.awaitRisk("anywhere", coverage.PlatformMissing).Risks[0]
		require.Equal(t, "it may run on arm, and the image has nothing for linux/arm64", risk.Detail)
	}
	assess()

	// With no check to warn of it, the cache has to tell.
	c.up.Stop()
	c.start(Config{Discover: true})
	assess()
}

func TestListedImageProtectsOnlyWorkloadsThatCouldPullIt(t *testing.T) {
	c := newCluster(t)
	c.applyPullSecret("login")
	c.applyMalformedSecret("malformed")
	c.applyWarmList("base", `images: ["up.test/app:v1", "up.test/secret:v1"], imagePullSecrets: [{name: login}]`)
	c.api.Apply(deployment("owner", "imagePullSecrets: [{name: login}], "+pod("up.test/secret:v1")))
	c.api.Apply(deployment("stranger", pod("up.test/secret:v1")))
	c.api.Apply(deployment("malformed", "imagePullSecrets: [{name: malformed}], "+pod("up.test/app:v1")))
	c.start(Config{Discover: true, NamespaceSelector: "warm=yes"})
	c.awaitRisk("owner", "")
	c.awaitRisk("stranger", coverage.NotDiscovered)
	c.awaitRisk("malformed", coverage.SecretNotReadable)
}

func TestWhatAdmissionChangesInPodsCounts(t *testing.T) {
	c := newCluster(t)
	c.applyPullSecret("login")
	c.applyNode("gpu", "amd64", "taints: [{key: gpu, effect: NoSchedule}]")
	apply := func(name, template, admitted string) {
		set := c.api.Apply(object("apps/v1", "StatefulSet", name, "spec: {template: {spec: {"+template+"}}}"))
		c.api.Apply(ownedPod(name+"-0", "StatefulSet", set, admitted))
	}
	apply("tolerant", pod("up.test/app:v1"), "tolerations: [{key: gpu, operator: Exists}], "+pod("up.test/app:v1"))
	apply("private", pod("up.test/secret:v1"), "imagePullSecrets: [{name: login}], "+pod("up.test/secret:v1"))
	apply("rewritten", pod("else.test/app:v2"), pod("up.test/app:v2"))
	apply("updating", pod("else.test/app:v3"), pod("up.test/app:v2"))
	c.start(Config{Discover: true})
	c.awaitRisk("tolerant", coverage.NodeWithoutMirror)
	c.awaitRisk("private", "")
	c.awaitRisk("rewritten", "")
	c.awaitRisk("updating", coverage.RegistryNotMirrored)
}
