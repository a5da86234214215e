//go:build e2e

package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/servers"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

var allNodes = []node{node1, node2, node3}

// production is three replicas with Redis and S3 on three nodes, whose agents use TLS.
type production struct {
	release
	mirrorCA []byte
	shop     namespace
}

// TestProduction starts from the last release. Each step builds on those before it.
func TestProduction(t *testing.T) {
	node2.join(t)
	node3.join(t)
	closePodPorts(t, "!", "--dport", "10250")
	p := installReleased(t)
	for _, step := range []struct {
		name string
		run  func(production)
	}{
		{"an upgrade and a change of config fail no pull", production.upgradeFailsNoPull},
		{"what the last release pre-pulled goes on in waves", production.prePullingGoesOn},
		{"a bad config spares the pods that run", production.badConfigSparesRunningPods},
		{"a rotated secret pulls in an outage", production.rotatedSecretPullsInAnOutage},
		{"a reader sees the status and cannot purge", production.readerCannotPurge},
		{"what the coverage report advises mends it", production.adviceMendsCoverage},
		{"a node that joins in an outage starts every workload", production.newNodeStartsEverything},
		{"an uninstall leaves no files", production.uninstallLeavesNoFiles},
	} {
		passed := t.Run(step.name, func(t *testing.T) { step.run(production{p.in(t), p.mirrorCA, p.shop.with(t)}) })
		require.True(t, passed)
	}
}

func installReleased(t *testing.T) production {
	pushLarder(t, "released", "larder-released")
	pushLarder(t, "next", "larder")
	redisPort := servers.FreePort()
	servers.Redis(t, bedIP, redisPort, "--protected-mode", "no")
	_, bucket, _ := servers.S3(t, bedIP)
	// No node trusts this authority by itself.
	mirrorAuthority, err := registrytest.NewAuthority()
	require.NoError(t, err)
	cert, key, err := mirrorAuthority.Issue(mirrorIP)
	require.NoError(t, err)

	p := production{shop: newNamespace(t, "shop"), mirrorCA: mirrorAuthority.PEM()}
	p.release = prepare(newNamespace(t, "production"), 3)
	p.kubectl("create", "secret", "generic", "tls", "--from-literal=ca.crt="+string(p.mirrorCA),
		"--from-literal=tls.crt="+string(cert), "--from-literal=tls.key="+string(key))
	p.kubectl("create", "secret", "generic", "s3", "--from-literal=AWS_EC2_METADATA_DISABLED=true",
		"--from-literal=AWS_ACCESS_KEY_ID=larder", "--from-literal=AWS_SECRET_ACCESS_KEY=larder-secret")
	p.install("../../.tools/released/deploy/helm/larder", fmt.Sprintf(`
image: {repository: upstream.test/larder, tag: released, pullPolicy: IfNotPresent}
replicas: 3
redis: {url: "redis://%s:%s"}
objectStore: {url: %q, credentialsSecret: s3}
tls: {existingSecret: tls}
clientCredentials: true
secretNamespaces: [shop]
env: [{name: SSL_CERT_FILE, value: /secrets/upstream-ca/ca.crt}]
nodeAgent: {enabled: true, caSecret: tls, prePull: {namespaces: [shop]}}`, bedIP, redisPort, bucket))
	for _, n := range allNodes {
		n.awaitAgent(t, "Proven")
	}
	return p
}

func (p production) startUpgrade(values string) {
	p.t.Helper()
	p.run("upgrade", "larder", chart, "--reuse-values", "-f", rig.File(p.t, values))
}

func (p production) upgrade(values string) {
	p.t.Helper()
	p.startUpgrade(values)
	p.awaitRollout()
}

func (p production) awaitRollout() {
	p.t.Helper()
	p.kubectl("rollout", "status", "statefulset/larder")
	p.kubectl("rollout", "status", "daemonset/larder-agent")
	rig.Eventually(p.t, "the previous agents have gone", func() bool {
		return !strings.Contains(p.kubectl("get", "pods"), "Terminating")
	})
}

// larder runs the command line as a user of the cluster, and returns its output and exit status.
func (p production) larder(kubeconfig string, args ...string) (string, int) {
	dir := p.t.TempDir()
	binary, err := exec.LookPath("larder")
	require.NoError(p.t, errors.Join(err, os.Symlink(binary, filepath.Join(dir, "kubectl-larder"))))
	command := []string{"env", "PATH=" + dir + ":" + os.Getenv("PATH"), "KUBECONFIG=" + kubeconfig, "kubectl", "larder"}
	out, err := try("", slices.Concat(command, args, []string{"-n", p.name})...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return out, exit.ExitCode()
	}
	require.NoError(p.t, err)
	return out, 0
}

func (p production) upgradeFailsNoPull() {
	t, only := p.t, push(p.t, "only")
	p.shop.apply(warmList("base", "prePull: true,", push(t, "base").tagged))
	p.shop.await("PrePulled", "warmlist/base")
	p.shop.apply(warmList("only", "", only.tagged))
	p.shop.await("Ready", "warmlist/only")
	for _, part := range []string{"v1", string(only.digest), string(only.layer.Digest)} {
		up.Delete(only.repo, part)
	}
	stop := keepPulling(t, only.tagged, allNodes...)
	defer stop()

	p.upgrade(`
image: {tag: next}
access: {readers: [{kind: User, name: reader}], admins: [{kind: User, name: operator}]}`)
	p.upgrade(`config: {tag-ttl: 1m, upstream: [other.test]}`)
	for _, n := range allNodes {
		eventually(t, "other.test", "kubectl", "get", "nodemirror", n.name(), "-o", "jsonpath={.report.registries}")
	}
	for _, how := range []string{"--wait", "--force"} {
		p.kubectl("delete", "pods", "-l", "app.kubernetes.io/component=agent", how)
		p.awaitRollout()
	}
	require.NotContains(t, p.kubectl("logs", "-l", "app.kubernetes.io/component=mirror", "--tail=-1"), "bad certificate")
}

func (p production) prePullingGoesOn() {
	const progress = "jsonpath={.status.prePull.done} {.status.prePull.waiting}"
	eventually(p.t, "3 0", p.shop.command("get", "warmlist", "base", "-o", progress)...)
	p.shop.kubectl("delete", "warmlist", "base")

	next := push(p.t, "pipeline")
	out, code := p.larder(kubeconfigOf(p.t, "operator"),
		"warm", "pipeline", next.tagged, "--pre-pull", "--node-selector", "kubernetes.io/hostname=node2")
	require.Zero(p.t, code, out)
	require.Contains(p.t, out, "1 of 1 nodes have the images")
	require.Contains(p.t, node2.ctr(p.t, "images", "ls", "-q"), next.tagged)
	require.NotContains(p.t, node3.ctr(p.t, "images", "ls", "-q"), next.tagged)
	out, code = p.larder(kubeconfigOf(p.t, "operator"), "warm", "--delete", "pipeline")
	require.Zero(p.t, code, out)
}

func (p production) badConfigSparesRunningPods() {
	t := p.t
	p.startUpgrade(`config: {upstream: ["not a name"]}`)
	restarts := "jsonpath={.status.containerStatuses[0]['restartCount', 'ready']}"
	lastExit := "jsonpath={.status.containerStatuses[0].lastState.terminated.reason}"
	eventually(t, "Error", p.command("get", "pod", "larder-2", "-o", lastExit)...)

	// Any change of a pod has the kubelet bring its volumes up to date.
	p.kubectl("annotate", "pod", "larder-0", "touched=true")
	itsNode := p.kubectl("get", "pod", "larder-0", "-o", "jsonpath={.spec.nodeName}")
	id := p.kubectl("get", "pod", "larder-0", "-o", "jsonpath={.status.containerStatuses[0].containerID}")
	run(t, "./cluster.sh", "on", itsNode, "ctr", "-n", "k8s.io", "tasks", "kill", strings.TrimPrefix(id, "containerd://"))
	eventually(t, "1 true", p.command("get", "pod", "larder-0", "-o", restarts)...)
	for _, n := range allNodes {
		n.awaitAgent(t, "Proven")
	}

	p.upgrade(`config: {upstream: [other.test]}`)
}

func (p production) rotatedSecretPullsInAnOutage() {
	t, private := p.t, push(p.t, "rotated")
	up.SetAccount("first", "pw", private.repo)
	p.shop.pullSecret("login", "upstream.test", "first", "pw")
	p.shop.apply(warmList("private", "imagePullSecrets: [{name: login}],", private.tagged))
	p.shop.await("Ready", "warmlist/private")

	up.SetAccount("second", "pw", private.repo)
	up.SetAccount("first", "revoked")
	secret := p.shop.kubectl("create", "secret", "docker-registry", "login", "--dry-run=client", "-o", "yaml",
		"--docker-server=upstream.test", "--docker-username=second", "--docker-password=pw")
	p.shop.apply(secret)
	rotated := time.Now()
	for i := range 3 {
		eventually(t, "a pull secret has changed", p.command("logs", fmt.Sprint("larder-", i))...)
	}
	t.Logf("every replica had noticed the new secret after %.0f s", time.Since(rotated).Seconds())
	eventually(t, "list shop/private is ready", "larder", "status", "shop/private", "-n", p.name)

	stopUpstream(t)
	p.shop.apply(deploymentWith("private", private.tagged, 3, "imagePullSecrets: [{name: login}],"))
	p.shop.kubectl("rollout", "status", "deployment/private", "--timeout=90s")
}

func (p production) readerCannotPurge() {
	t, spare := p.t, push(p.t, "spare")
	reader, operator := kubeconfigOf(t, "reader"), kubeconfigOf(t, "operator")
	expect := func(code int, says, kubeconfig string, args ...string) {
		t.Helper()
		out, got := p.larder(kubeconfig, args...)
		require.Equal(t, code, got, out)
		require.Regexp(t, says, out)
	}
	expect(0, "list spare is ready", operator, "warm", "spare", spare.tagged)
	expect(0, `shop +only +cluster +1/1`, reader, "status")
	expect(0, spare.tagged, reader, "status", "spare")
	require.Contains(t, run(t, "kubectl", "get", "coverage,nodemirrors", "--as=reader"), "Proven")
	expect(2, "needs the Role", kubeconfigOf(t, "stranger"), "status")

	expect(2, "Role larder-admin", reader, "warm", "--delete", "spare")
	expect(0, "", operator, "warm", "--delete", "spare")
	expect(2, "Role larder-admin", reader, "cache", "rm", spare.tagged)
	expect(0, "removed "+spare.tagged, operator, "cache", "rm", spare.tagged)

	rescued := filepath.Join(t.TempDir(), "only.tar")
	expect(0, "", operator, "cache", "export", "--image", "upstream.test/only:v1", rescued)
	require.Contains(t, run(t, "tar", "-xOf", rescued, "index.json"), "upstream.test/only:v1")
}

func (p production) adviceMendsCoverage() {
	t := p.t
	team := namespace{t, "team"}
	run(t, "kubectl", "create", "namespace", team.name)
	run(t, "kubectl", "taint", "node", node3.name(), "gpu:NoExecute")
	up.SetAccount("team", "pw", "team")
	team.pullSecret("login", "upstream.test", "team", "pw")
	team.apply(deploymentWith("private", push(t, "team").tagged, 1, "imagePullSecrets: [{name: login}],"))
	p.shop.apply(deployment("legacy", strings.Replace(push(t, "legacy").tagged, "upstream.test", "unmirrored.test", 1), 1))
	p.shop.apply(deploymentWith("model", push(t, "model").tagged, 1, "tolerations: [{key: gpu, operator: Exists}],"))

	status := []string{"larder", "status", "--require-coverage", "-n", p.name}
	for _, says := range []string{
		"node3: it has no agent, since the agent does not tolerate the taint gpu:NoExecute\n" +
			"  fix: add {key: gpu, operator: Exists} to nodeAgent.tolerations",
		"Deployment shop/model: upstream.test/model:v1: it may run on node3",
		"Deployment shop/legacy: unmirrored.test/legacy:v1: unmirrored.test is not an upstream\n" +
			"  fix: add unmirrored.test to config.upstream",
		"the namespace team is not among Larder's secretNamespaces\n  fix: add team to secretNamespaces",
	} {
		eventually(t, says, status...)
	}
	out, code := p.larder(kubeconfigOf(t, "reader"), "status", "--require-coverage")
	require.Equal(t, 1, code)
	t.Log(out, run(t, "kubectl", "get", "coverage,nodemirrors"))
	eventually(t, "Tainted", "kubectl", "get", "nodemirror", node3.name())

	// Pods have no DNS here, so the upstream needs its address.
	p.upgrade(`
nodeAgent: {tolerations: [{key: gpu, operator: Exists}]}
config: {upstream: ["unmirrored.test=https://` + bedIP + `"]}
secretNamespaces: [shop, team]`)
	eventually(t, "3 of 3 nodes use the mirror, and 6 of 6 workloads are protected", status...)
	rig.Eventually(t, "nothing is unknown", func() bool {
		_, err := try("", status...)
		return err == nil
	})
	eventually(t, "Protected", "kubectl", "get", "coverage", "--no-headers")
}

func (p production) newNodeStartsEverything() {
	t, listed := p.t, push(p.t, "base")
	p.shop.apply(warmList("base", "", listed.tagged))
	p.shop.await("Ready", "warmlist/base")
	stopUpstream(t)
	node3.leave(t)

	// This is the node's image. Without these files it could not pull the agent's.
	require.NoError(t, os.MkdirAll(node3.configDir(), 0o755))
	require.NoError(t, os.WriteFile(node3.configDir()+"/larder.pem", p.mirrorCA, 0o644))
	run(t, "larder", "hosts", "--for-agent", p.name+"/larder", "--dir", node3.hostsDir(), "--no-built-in-upstreams",
		"--upstream=upstream.test", "--mirror=https://"+mirrorIP+":5000", "--mirror-ca=/etc/containerd/larder.pem")
	run(t, "./cluster.sh", "join", node3.name())
	node3.awaitAgent(t, "Proven")

	run(t, "kubectl", "cordon", node1.name(), node2.name())
	defer run(t, "kubectl", "uncordon", node1.name(), node2.name())
	p.shop.apply(pod("listed", listed.tagged, "Always", ""))
	p.shop.await("Ready", "pod/listed")
	team := namespace{t, "team"}
	defer team.kubectl("delete", "deployments", "--all")
	for _, n := range []namespace{p.shop, team} {
		n.kubectl("rollout", "restart", "deployments")
		n.kubectl("rollout", "status", "deployments", "--timeout=90s")
	}
	for _, app := range []string{"shop/private", "shop/legacy", "shop/model", "team/private"} {
		in, name, _ := strings.Cut(app, "/")
		onNewNode := "--field-selector=status.phase=Running,spec.nodeName=" + node3.name()
		require.Contains(t, namespace{t, in}.kubectl("get", "pods", "-l", "app="+name, onNewNode), name+"-")
	}
}

func (p production) uninstallLeavesNoFiles() {
	p.uninstall()
	for _, n := range allNodes {
		left, err := os.ReadDir(n.hostsDir())
		require.NoError(p.t, err)
		require.Empty(p.t, left, n.name())
	}
}
