package kube

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
)

func TestWorkloadsAndTheirPreviousRevisionsAreDiscovered(t *testing.T) {
	c := newCluster(t)
	uid := c.api.Apply(deployment("web", pod("up.test/app:v2", "elsewhere.test/app:v1")))
	c.api.Apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: ReplicaSet, spec: {template: {spec: {%s}}}, metadata: {
		namespace: team, name: web-1, annotations: {deployment.kubernetes.io/revision: "1"},
		ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: %s, controller: true}]}}`,
		pod("up.test/app:v1"), uid))
	c.api.Apply(object("x.test/v1", "Bundle", "operator", "spec: {"+pod("up.test/app:v3")+"}"))
	c.start(Config{Discover: true, CustomKinds: []string{"x.test/v1/bundles"}})
	c.awaitWarm("up.test/app:v1", "up.test/app:v2", "up.test/app:v3")

	c.api.Delete("deployments", team, "web")
	c.awaitWarm("up.test/app:v3")
}

func TestSelectorsLimitDiscovery(t *testing.T) {
	c := newCluster(t)
	c.applyNamespace("chosen", "warm: all")
	apply := func(namespace, tier, image string) {
		c.api.Apply(fmt.Sprintf(
			`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %s, labels: {tier: %[2]s}}, spec: {%s}}`,
			namespace, tier, pod(image)))
	}
	apply("chosen", "web", "up.test/app:v1")
	apply("chosen", "batch", "up.test/app:v2")
	apply(team, "web", "up.test/app:v3")
	c.start(Config{Discover: true, NamespaceSelector: "warm=all", WorkloadSelector: "tier=web"})
	c.awaitWarm("up.test/app:v1")

	c.applyNamespace(team, "warm: all")
	c.awaitWarm("up.test/app:v1", "up.test/app:v3")
}

func TestDiscoveryUsesTheServiceAccountsPullSecrets(t *testing.T) {
	c := newCluster(t)
	c.applyPullSecret("login")
	c.api.Apply(object("v1", "ServiceAccount", "robot", "imagePullSecrets: [{name: login}]"))
	c.api.Apply(deployment("web", "serviceAccountName: robot, "+pod("up.test/secret:v1")))
	c.start(Config{Discover: true})

	c.awaitWarm("up.test/secret:v1")
	want := warmers.Key{Source: warmers.FromCluster, Namespace: team, Name: "discovered:linux-amd64:login"}
	require.Equal(t, want, c.warmer.Statuses()[0].Key)
}

func TestDiscoveryDropsNothingUntilItSeesEveryKind(t *testing.T) {
	c := newCluster(t)
	// The secret puts both images in one list.
	const secret = "imagePullSecrets: [{name: login}], "
	c.applyPullSecret("login")
	c.api.Apply(deployment("web", secret+pod("up.test/app:v1", "up.test/secret:v1")))
	c.api.Apply(deployment("open", pod("up.test/app:v3")))
	c.start(Config{Discover: true})
	c.awaitWarm("up.test/app:v1", "up.test/app:v3", "up.test/secret:v1")

	lift := c.api.Break("deployments", k8stest.Forbidden)
	c.start(Config{Discover: true})
	c.api.Delete("deployments", team, "web")
	c.api.Apply(object("v1", "Pod", "new", "spec: {"+secret+pod("up.test/app:v2")+"}"))
	c.awaitWarm("up.test/app:v1", "up.test/app:v2", "up.test/app:v3", "up.test/secret:v1")
	c.awaitWarning("deployments.apps cannot be watched")

	lift()
	c.awaitWarm("up.test/app:v2", "up.test/app:v3")
}

func TestWorkloadIsToldOfABrokenImage(t *testing.T) {
	c := newCluster(t)
	c.api.Apply(deployment("typo", pod("up.test/app:typo")))
	c.api.Apply(deployment("held", pod("up.test/app:v1")))
	c.api.Apply(deployment("denied", pod("up.test/secret:v1")))
	c.start(Config{Discover: true})

	message := c.api.AwaitEvent("typo", "ImageBroken")
	require.Contains(t, message, `container "c0": up.test/app:typo: manifest-unknown`)
	require.Contains(t, message, "a node that lacks it cannot start this pod")

	rig.Eventually(t, "every image has had its attempt", func() bool {
		warming := func(list warmers.Status) bool { return list.State == warmers.Warming }
		return !slices.ContainsFunc(c.warmer.Statuses(), warming)
	})
	c.up.Delete("app", "v1")
	for _, list := range c.warmer.Statuses() {
		require.NoError(t, c.warmer.Refresh(list.Key))
	}
	require.Contains(t, c.api.AwaitEvent("held", "ImageBroken"), "Larder has a cached copy")
	rig.Eventually(t, "two workloads are counted", func() bool {
		return c.metrics.Gauge("larder_workloads_with_broken_images")[team] == 2
	})
	require.Empty(t, c.api.Events("denied", "ImageBroken"), "a node may have credentials of its own")
}

func TestInjectedImagesAreDiscovered(t *testing.T) {
	c := newCluster(t)
	c.applyPullSecret("mesh")
	template := "spec: {template: {spec: {" + pod("up.test/app:v1", "auto") + "}}}"
	web := c.api.Apply(object("apps/v1", "Deployment", "web", template))
	const firstRevision = `web-1, annotations: {deployment.kubernetes.io/revision: "1"}`
	set := c.api.Apply(owned("apps/v1", "ReplicaSet", firstRevision, "Deployment", web, "status: {replicas: 2}, "+template))
	debug := `ephemeralContainers: [{name: shell, image: "up.test/app:v3"}], `
	for _, name := range []string{"web-1-a", "web-1-b"} {
		injected := debug + "imagePullSecrets: [{name: mesh}], " + pod("up.test/app:v1", "up.test/secret:v1")
		c.api.Apply(ownedPod(name, "ReplicaSet", set, injected))
	}
	nightly := c.api.Apply(object("batch/v1", "CronJob", "nightly", "spec: {jobTemplate: {"+template+"}}"))
	job := c.api.Apply(owned("batch/v1", "Job", "nightly-1", "CronJob", nightly, template))
	c.api.Apply(ownedPod("nightly-1-a", "Job", job, pod("up.test/app:v1", "up.test/app:v2")))
	c.start(Config{Discover: true})

	// The first is pulled with the injected secret, and without.
	c.awaitWarm("up.test/app:v1", "up.test/app:v1", "up.test/app:v2", "up.test/secret:v1")
	require.Equal(t, []string{"up.test/app:v1", "up.test/secret:v1"}, c.awaitRisk("web", "").Images)
	require.Equal(t, []string{"up.test/app:v1", "up.test/app:v2"}, c.awaitRisk("nightly", "").Images)
	withSecret := warmers.Key{Source: warmers.FromCluster, Namespace: team, Name: "discovered:linux-amd64:mesh"}
	require.Equal(t, []string{"Deployment team/web"}, c.controller.WorkloadsOf(withSecret, "up.test/app:v1"))

	// Between runs the injected image stays, and the old template's goes.
	c.api.Delete("pods", team, "nightly-1-a")
	next := "spec: {jobTemplate: {spec: {template: {spec: {" + pod("up.test/app:v3") + "}}}}}"
	c.api.Apply(object("batch/v1", "CronJob", "nightly", next))
	c.awaitWarm("up.test/app:v1", "up.test/app:v2", "up.test/app:v3", "up.test/secret:v1")
}

func TestRecoveryIsAnnouncedAndTheNextFailureToo(t *testing.T) {
	c := newCluster(t)
	c.api.Apply(deployment("web", pod("up.test/app:late")))
	c.applyWarmList("base", `images: ["up.test/app:late"]`)
	c.start(Config{Discover: true})
	awaitEvents := func(reason string, count int) {
		for _, list := range c.warmer.Statuses() {
			require.NoError(t, c.warmer.Refresh(list.Key))
		}
		rig.Eventually(t, fmt.Sprint("each has the Event ", reason), func() bool {
			return len(c.api.Events("web", reason)) == count && len(c.api.Events("base", reason)) == count
		})
	}
	awaitEvents("ImageBroken", 1)
	require.Empty(t, c.api.Events("web", "ImageRecovered"))

	c.up.AddImage("app", "late", 100)
	awaitEvents("ImageRecovered", 1)
	c.up.Delete("app", "late")
	awaitEvents("ImageBroken", 2)
}

func TestRecoveryDuringARestartIsAnnounced(t *testing.T) {
	c := newCluster(t)
	c.applyWarmList("base", `images: ["up.test/app:late"]`)
	c.start(Config{})
	c.awaitCondition("base", "Ready", "Failed")
	c.stop()

	c.up.AddImage("app", "late", 100)
	c.start(Config{})
	c.api.AwaitEvent("base", "ImageRecovered")
}
