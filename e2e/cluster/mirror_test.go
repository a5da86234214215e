//go:build e2e

package cluster

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/api"
)

const restricted = "pod-security.kubernetes.io/enforce=restricted"

func TestClusterInstall(t *testing.T) {
	defineKind(t, "operators.coreos.com", "v1alpha1", "ClusterServiceVersion")
	defineKind(t, "kubefledged.io", "v1alpha2", "ImageCache")
	apps, strict := newNamespace(t, "apps"), newNamespace(t, "strict", "larder.dev/admission=enforce")
	openWebhookPort := closePodPorts(t, "--dport", "10250")
	r := install(newNamespace(t, "larder", restricted), `
clientCredentials: true
allowPlaintextCredentials: true
secretNamespaces: [apps]
imageCaches: true
discovery: {refresh: 3s}
customKinds: [{group: operators.coreos.com, version: v1alpha1, resource: clusterserviceversions}]
loadTest: {enabled: true, args: [--pulls=20, "upstream.test/listed:v1"]}`)

	// The node is set up by the very command in the install notes.
	command := regexp.MustCompile(`larder hosts .*`).FindString(r.run("get", "notes", "larder"))
	run(t, "bash", "-c", "cd "+node1.configDir()+" && "+command)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(node1.hostsDir()+"/upstream.test")) })
	eventually(t, "NotCalled", "kubectl", "get", "coverage")
	require.Contains(t, string(r.admin().Get(api.Prefix+"status").Body), "does not call the webhook")
	openWebhookPort()
	eventually(t, " Called", "kubectl", "get", "coverage")
	require.Equal(t, 1.0, r.admin().Metric("larder_webhook_called"))
	rig.Eventually(t, "the webhook answers", func() bool {
		_, err := strict.tryApply(deployment("probe", dead, 1), "--dry-run=server")
		return err != nil
	})

	listed := push(t, "listed")
	for _, step := range []struct {
		name string
		run  func(r release, apps, strict namespace)
	}{
		{"a warm list outlasts its upstream", func(_ release, apps, _ namespace) {
			warmListOutlastsItsUpstream(apps, listed)
		}},
		{"a warm list says what is broken", warmListSaysWhatIsBroken},
		{"a dead digest is caught at apply", deadDigestIsCaughtAtApply},
		{"what is not known to be broken is let in", doubtIsLetIn},
		{"a debug container and a mistyped label are pointed out", debugContainersAndLabelsAreChecked},
		{"a node without the agent counts once it is labelled", nodeCountsOnceItIsLabelled},
		{"a running image is deleted upstream", runningImageIsDeletedUpstream},
		{"a private image needs its secret", privateImageNeedsItsSecret},
		{"an upgrade keeps the cache and lists", func(r release, apps, _ namespace) { upgradeKeepsAll(r, apps, listed) }},
		{"with no Larder pods go to the origin", withNoLarderPodsGoToTheOrigin},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(r.in(t), apps.with(t), strict.with(t)) })
	}
}

func warmListOutlastsItsUpstream(apps namespace, listed image) {
	apps.apply(warmList("base", "", listed.tagged))
	apps.await("Ready", "warmlist/base")
	require.Regexp(apps.t, `base +True +1 +1 +0`, apps.kubectl("get", "warmlists"))
	stopUpstream(apps.t)
	apps.apply(deployment("listed", listed.tagged, 1))
	apps.await("Available", "deployment/listed")
}

func warmListSaysWhatIsBroken(r release, apps, _ namespace) {
	fledged := push(r.t, "fledged")
	apps.apply(warmList("broken", "", dead))
	apps.apply("apiVersion: kubefledged.io/v1alpha2\nkind: ImageCache\nmetadata: {name: old}\n" +
		"spec: {cacheSpec: [{images: [" + fledged.tagged + "]}]}")
	summary := "jsonpath={.status.conditions[0].reason} " +
		"{.status.conditions[0].observedGeneration} {.status.problems[0].verdict}"
	eventually(r.t, "Failed 1 manifest-unknown", apps.command("get", "warmlist", "broken", "-o", summary)...)
	apps.awaitEvent("broken", "ImageBroken", dead)
	r.awaitHeld(fledged.tagged)
	require.Equal(r.t, "1", apps.kubectl("get", "imagecache", "old", "-o", "jsonpath={.metadata.generation}"))
	apps.kubectl("delete", "warmlist", "broken")
	rig.Eventually(r.t, "the list goes with its object", func() bool {
		return r.admin().Get(api.Prefix+"warmlists/broken").Status == http.StatusNotFound
	})
}

func deadDigestIsCaughtAtApply(r release, apps, strict namespace) {
	bundle := "apiVersion: operators.coreos.com/v1alpha1\nkind: ClusterServiceVersion\nmetadata: {name: dead}\n" +
		"spec: {relatedImages: [{name: db, image: " + dead + "}]}"
	for object, where := range map[string]string{deployment("dead", dead, 1): `container "app"`, bundle: "image"} {
		cause := where + ": " + dead + ": manifest-unknown"
		require.Contains(r.t, apps.apply(object), "Warning: "+cause)
		apps.awaitEvent("dead", "ImageCheckFailed", cause)
		out, err := strict.tryApply(object)
		require.Error(r.t, err)
		require.Contains(r.t, out, "denied the request: "+cause)
	}
	require.Contains(r.t, strict.kubectl("get", "pods,deployments,clusterserviceversions"), "No resources found")
	require.NotContains(r.t, apps.apply(deployment("dead", dead, 0)), "Warning", "an update that adds no image")
	apps.kubectl("delete", "deployment/dead", "clusterserviceversion/dead")
}

func doubtIsLetIn(r release, _, strict namespace) {
	t, fresh := r.t, push(r.t, "fresh")
	dryRun := func(object string) string { return strict.apply(object, "--dry-run=server") }
	require.NotContains(t, dryRun(pod("p", fresh.tagged, "Always", "")), "Warning")
	require.NotContains(t, string(r.admin().Get(api.Prefix+"cache/images").Body), "fresh", "a dry run keeps nothing")
	require.Contains(t, dryRun(pod("p", push(t, "private").tagged, "Always", "")), ": denied")
	withSidecar := strings.Replace(pod("p", fresh.tagged, "Always", ""),
		"name: app,", "name: app, env: [{name: SIDECAR_IMAGE, value: "+dead+"}],", 1)
	require.Contains(t, dryRun(withSidecar), "looks like an image")
	require.NotContains(t, dryRun(pod("p", dead, "Never", "")), "Warning")

	strict.apply("apiVersion: v1\nkind: Node\n" +
		"metadata: {name: arm, labels: {kubernetes.io/os: linux, kubernetes.io/arch: riscv64}}\n" +
		"spec: {unschedulable: true}")
	rig.Eventually(t, "the new platform counts", func() bool {
		return strings.Contains(dryRun(pod("p", fresh.tagged, "Always", "")), "platform-missing")
	})
	selective := pod("p", fresh.tagged, "Always", "nodeSelector: {kubernetes.io/arch: riscv64},")
	_, err := strict.tryApply(selective, "--dry-run=server")
	require.Error(t, err)
	strict.apply(deployment("idle", fresh.tagged, 0))
	r.awaitHeld(fresh.tagged)
	strict.kubectl("delete", "node/arm", "deployment/idle")

	defer up.Inject(registrytest.Fault{Match: registrytest.Match{Path: "/slow/"}, Hang: true})()
	require.Contains(t, dryRun(pod("p", "upstream.test/slow:v1", "Always", "")), "could not be checked in time")
}

func debugContainersAndLabelsAreChecked(r release, apps, _ namespace) {
	listed := apps.kubectl("get", "pods", "-l", "app=listed", "-o", "name")
	out := apps.kubectl("debug", strings.TrimSpace(listed), "--profile=restricted", "-c", "shell", "--image", dead)
	require.Contains(r.t, out, `Warning: ephemeral container "shell": `+dead+": manifest-unknown")

	typo := newNamespace(r.t, "typo")
	const warning = "Warning: the namespace typo has the label larder.dev/admission=enforced, which only warns"
	require.Contains(r.t, run(r.t, "kubectl", "label", "namespace", "typo", "larder.dev/admission=enforced"), warning)
	run(r.t, "kubectl", "label", "namespace", "typo", "larder.dev/admission-")

	private := deploymentWith("private", push(r.t, "private").tagged, 1, "imagePullSecrets: [{name: owner}],")
	out = typo.apply(private, "--dry-run=server")
	require.Contains(r.t, out, "the namespace typo is not among Larder's secretNamespaces")
	require.NotContains(r.t, out, "denied")
}

func nodeCountsOnceItIsLabelled(r release, _, _ namespace) {
	t := r.t
	eventually(t, "AgentOff", "kubectl", "get", "nodemirror", node1.name())
	require.Equal(t, 1.0, r.admin().Metric("larder_nodes", `"AgentOff"`))
	require.Equal(t, 1.0, r.admin().Metric("larder_workloads_at_risk", `"apps"`, `"node-without-mirror"`))

	run(t, "kubectl", "label", "node", node1.name(), "larder.dev/coverage=static")
	defer run(t, "kubectl", "label", "node", node1.name(), "larder.dev/coverage-")
	eventually(t, "Protected", "kubectl", "get", "coverage", "--no-headers")
	run(t, "larder", "status", "--require-coverage", "--context=bed")
	discovered := run(t, "larder", "status", "--discovered", "-n", r.name)
	require.Regexp(t, `upstream.test/listed:v1 +Deployment apps/listed`, discovered)
}

func runningImageIsDeletedUpstream(r release, apps, _ namespace) {
	t, previous, current := r.t, push(r.t, "previous"), push(r.t, "running")
	apps.apply(deployment("running", previous.pinned, 0))
	eventually(t, "running-", apps.command("get", "replicasets")...)
	apps.apply(deployment("running", current.pinned, 1))
	apps.await("Available", "deployment/running")
	r.awaitHeld(current.pinned)
	r.awaitHeld(previous.pinned)
	up.Delete(current.repo, string(current.digest))
	event := apps.awaitEvent("running", "ImageBroken", "Larder has a cached copy")
	require.Contains(t, event, `container "app": `+current.pinned+": manifest-unknown")
	require.Equal(t, 1.0, r.admin().Metric("larder_workloads_with_broken_images", `"apps"`))
	apps.kubectl("scale", "deployment/running", "--replicas=0")
	apps.kubectl("wait", "--for=delete", "pod", "-l", "app=running")
	node1.wipe(t, current)
	apps.kubectl("scale", "deployment/running", "--replicas=1")
	eventually(t, "Running", apps.command("get", "pods", "-l", "app=running")...)
}

func privateImageNeedsItsSecret(r release, apps, _ namespace) {
	t, private := r.t, push(r.t, "private")
	apps.pullSecret("owner", "upstream.test", "owner", "pw")
	apps.apply(warmList("private", "imagePullSecrets: [{name: owner}],", private.pinned))
	apps.await("Ready", "warmlist/private")
	stopUpstream(t)
	apps.apply(pod("stranger", private.pinned, "Always", ""))
	waitingReason := "jsonpath={.status.containerStatuses[0].state.waiting.reason}"
	eventually(t, "Image", apps.command("get", "pod", "stranger", "-o", waitingReason)...)
	apps.apply(pod("owner", private.pinned, "Always", "imagePullSecrets: [{name: owner}],"))
	apps.await("Ready", "pod/owner")
	apps.apply(pod("later", private.pinned, "Always", ""))
	eventually(t, "Image", apps.command("get", "pod", "later", "-o", waitingReason)...)
	out, _ := try("", "kubectl", "auth", "can-i", "get", "secrets", "-n", "strict",
		"--as=system:serviceaccount:larder:larder")
	require.Equal(t, "no\n", out)
}

func upgradeKeepsAll(r release, apps namespace, listed image) {
	t, own := r.t, push(r.t, "own")
	reply := r.admin().Open(http.MethodPut, api.Prefix+"warmlists/own", own.tagged).Finish()
	require.Equal(t, http.StatusCreated, reply.Status)
	require.Contains(t, string(r.admin().Get(api.Prefix+"warmlists/own?wait=30s").Body), `"state":"ready"`)
	before := r.kubectl("get", "secret/larder-generated", "pod/larder-0", "-o", "jsonpath={.items[*].metadata.uid}")
	stopUpstream(t)
	r.run("upgrade", "larder", chart, "--reuse-values", "--wait", "--set", "config.tag-ttl=1m")
	r.kubectl("rollout", "status", "statefulset/larder")
	after := r.kubectl("get", "secret/larder-generated", "pod/larder-0", "-o", "jsonpath={.items[*].metadata.uid}")
	require.True(t, before[:36] == after[:36] && before != after, "the Secret stays, and the pod is new")
	require.Contains(t, string(r.admin().Get(api.Prefix+"warmlists/own?wait=30s").Body), `"state":"ready"`)
	apps.await("Ready", "warmlist/base")
	apps.apply(pod("upgraded", own.tagged, "Always", "") + "---\n" + pod("upgraded-too", listed.tagged, "Always", ""))
	apps.await("Ready", "pod/upgraded")
	apps.await("Ready", "pod/upgraded-too")
	require.Contains(t, r.run("test", "larder"), "Succeeded")
}

func withNoLarderPodsGoToTheOrigin(r release, apps, strict namespace) {
	r.kubectl("scale", "statefulset/larder", "--replicas=0")
	r.kubectl("wait", "--for=delete", "pod/larder-0", "--timeout=60s")
	require.Regexp(r.t, `base +False .* Stopped`, apps.kubectl("get", "warmlist", "base", "-o", "wide"))
	require.Contains(r.t, run(r.t, "kubectl", "get", "coverage"), "Stopped")
	strict.apply(deployment("unchecked", dead, 0))
	strict.apply(pod("direct", push(r.t, "direct").tagged, "Always", ""))
	strict.await("Ready", "pod/direct")
}

const noTolerations = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-tolerations}
spec:
  matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}
  validations:
    # The API server itself adds two to every pod.
    - expression: '!has(object.spec.tolerations) || object.spec.tolerations.all(t,
        has(t.key) && t.key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"])'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-tolerations}
spec:
  policyName: no-tolerations
  validationActions: [Deny]
  matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: tenant}}}
`

func TestNamespacedInstall(t *testing.T) {
	n := newNamespace(t, "tenant", restricted)
	n.apply(noTolerations)
	rig.Eventually(t, "tolerations are refused", func() bool {
		_, err := n.tryApply(pod("p", dead, "Never", "tolerations: [{operator: Exists}],"), "--dry-run=server")
		return err != nil
	})
	n.kubectl("create", "rolebinding", "tenant", "--clusterrole=admin", "--user=tenant")
	cert, key, err := authority.Issue("mirror.test")
	require.NoError(t, err)
	hash, err := bcrypt.GenerateFromPassword([]byte("pw"), bcrypt.MinCost)
	require.NoError(t, err)
	n.kubectl("create", "secret", "tls", "tls", "--cert="+rig.File(t, string(cert)), "--key="+rig.File(t, string(key)))
	n.kubectl("create", "secret", "generic", "login", "--from-literal=htpasswd=puller:"+string(hash))
	// The user is one that OpenShift might choose.
	r := install(n, `
scope: namespace
tls: {existingSecret: tls}
pullLoginSecret: login
ingress: {enabled: true, host: mirror.test, tlsSecret: tls}
networkPolicy: {enabled: true}
podDisruptionBudget: {enabled: true}
podSecurityContext: {runAsUser: 1000660000, runAsGroup: 0}`, "--kube-as-user=tenant")

	app := push(t, "tenant/app")
	n.apply("apiVersion: v1\nkind: ConfigMap\n"+
		"metadata: {name: base, labels: {larder.dev/warm: \"true\"}}\n"+
		"data: {images.txt: \""+app.tagged+"\\r\\n\"}", "--as=tenant")
	n.awaitEvent("base", "Warm", "all 1 images are cached")
	require.NotContains(t, string(r.admin().Get(api.Prefix+"status").Body), "warnings")
	status := run(t, "larder", "status", "--kubeconfig", kubeconfigOf(t, "tenant"), "-n", n.name)
	require.Regexp(t, `tenant +configmap:base +cluster +1/1`, status)
	stopUpstream(t)

	dir := t.TempDir()
	manifest := pod("app", app.tagged, "Always", "imagePullSecrets: [{name: mirror}],")
	require.NoError(t, os.WriteFile(dir+"/pod.yaml", []byte(manifest), 0o600))
	renames := run(t, "larder", "images", "-o", "kustomize", "--mirror", "mirror.test:5000", dir+"/pod.yaml")
	require.NoError(t, os.WriteFile(dir+"/kustomization.yaml", []byte("resources: [pod.yaml]\n"+renames), 0o600))
	n.pullSecret("mirror", "mirror.test:5000", "puller", "pw")
	n.kubectl("apply", "-k", dir, "--as=tenant")
	n.await("Ready", "pod/app")
	require.NoDirExists(t, node1.hostsDir()+"/upstream.test")
}

func TestImageRunsWithItsOwnCommand(t *testing.T) {
	n := newNamespace(t, "plain")
	n.apply(`apiVersion: v1
kind: Pod
metadata: {name: larder}
spec:
  containers:
    - name: larder
      image: localhost/larder:test
      imagePullPolicy: Never
      readinessProbe: {httpGet: {path: /readyz, port: 5001}}`)
	n.await("Ready", "pod/larder")
	n.kubectl("delete", "pod", "larder")
}
