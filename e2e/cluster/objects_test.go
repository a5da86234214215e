//go:build e2e

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

// namespace is a test's own.
type namespace struct {
	t    testing.TB
	name string
}

func newNamespace(t testing.TB, name string, labels ...string) namespace {
	n := namespace{t, name}
	run(t, "kubectl", "create", "namespace", name)
	if len(labels) > 0 {
		run(t, append([]string{"kubectl", "label", "namespace", name}, labels...)...)
	}
	eventually(t, "serviceaccount/default", n.command("get", "serviceaccount", "default", "-o", "name")...)
	t.Cleanup(func() {
		if t.Failed() {
			state, _ := try("", n.command("get", "pods", "-o", "wide")...)
			t.Log(state)
		}
		_, _ = try("", n.command("delete", "deployments,pods", "--all", "--wait=false")...)
	})
	return n
}

func (n namespace) with(t testing.TB) namespace { return namespace{t, n.name} }

func (n namespace) command(args ...string) []string {
	return append([]string{"kubectl", "-n", n.name}, args...)
}

func (n namespace) kubectl(args ...string) string {
	n.t.Helper()
	return run(n.t, n.command(args...)...)
}

func (n namespace) tryApply(objects string, args ...string) (string, error) {
	return try(objects, n.command(append([]string{"apply", "-f", "-"}, args...)...)...)
}

func (n namespace) apply(objects string, args ...string) string {
	n.t.Helper()
	out, err := n.tryApply(objects, args...)
	require.NoError(n.t, err, out)
	return out
}

func (n namespace) await(condition, object string) {
	n.t.Helper()
	n.kubectl("wait", "--for=condition="+condition, object, "--timeout=90s")
}

// awaitEvent returns the messages of an object's Events of one reason, once one has the wanted text.
func (n namespace) awaitEvent(object, reason, want string) string {
	n.t.Helper()
	selector := "--field-selector=involvedObject.name=" + object + ",reason=" + reason
	command := n.command("get", "events", selector, "-o", "jsonpath={.items[*].message}")
	return eventually(n.t, want, command...)
}

func (n namespace) pullSecret(name, host, user, password string) {
	n.kubectl("create", "secret", "docker-registry", name,
		"--docker-server="+host, "--docker-username="+user, "--docker-password="+password)
}

// podSpec passes Pod Security's "restricted". more is further fields, each with a comma after it.
func podSpec(reference, policy, more string) string {
	return fmt.Sprintf(`{%s terminationGracePeriodSeconds: 0, `+
		`containers: [{name: app, image: %q, imagePullPolicy: %s, securityContext:
  {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, `+
		`seccompProfile: {type: RuntimeDefault}}}]}`, more, reference, policy)
}

func pod(name, reference, policy, more string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s}\nspec: %s\n",
		name, podSpec(reference, policy, more))
}

func deployment(name, reference string, replicas int) string {
	return deploymentWith(name, reference, replicas, "")
}

func deploymentWith(name, reference string, replicas int, more string) string {
	return fmt.Sprintf("apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: %s}\n"+
		"spec: {replicas: %d, selector: {matchLabels: {app: %[1]s}}, "+
		"template: {metadata: {labels: {app: %[1]s}}, spec: %[3]s}}\n",
		name, replicas, podSpec(reference, "Always", more))
}

func warmList(name, more string, references ...string) string {
	return fmt.Sprintf("apiVersion: larder.dev/v1alpha1\nkind: WarmList\nmetadata: {name: %s}\n"+
		"spec: {%s images: [\"%s\"]}\n", name, more, strings.Join(references, `", "`))
}

// defineKind stands in for another project's CRD.
func defineKind(t testing.TB, group, version, kind string) {
	plural := strings.ToLower(kind) + "s"
	n := namespace{t, "default"}
	n.apply(fmt.Sprintf(`---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s.%s}, `+
		`spec: {group: %[2]s, scope: Namespaced,
  names: {kind: %s, plural: %[1]s}, versions: [{name: %[4]s, served: true, storage: true, `+
		`schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		plural, group, kind, version))
	eventually(t, "No resources found", "kubectl", "get", plural)
}

// release is Larder, installed by Helm.
type release struct {
	namespace
	helm []string
}

const baseValues = `
image: {repository: localhost/larder, tag: test, pullPolicy: Never}
service: {clusterIP: ` + mirrorIP + `}
persistence: {size: 1Gi}
upstreamSecrets: [upstream-ca]
config:
  no-built-in-upstreams: true
  upstreams: [{name: upstream.test, url: "https://` + bedIP + `", ca-file: /secrets/upstream-ca/ca.crt}]
`

// install gives helmArgs to every call of Helm.
func install(n namespace, values string, helmArgs ...string) release {
	r := prepare(n, 1, helmArgs...)
	r.install(chart, values)
	return r
}

// prepare makes a volume for each replica, since the cluster has no provisioner.
func prepare(n namespace, replicas int, helmArgs ...string) release {
	t := n.t
	for i := range replicas {
		n.apply(fmt.Sprintf("apiVersion: v1\nkind: PersistentVolume\nmetadata: {name: %s-%d}\n"+
			"spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], "+
			"hostPath: {path: %s}, claimRef: {namespace: %[1]s, name: data-larder-%[2]d}}", n.name, i, newVolumeFolder(t)))
	}
	n.kubectl("create", "secret", "generic", "upstream-ca", "--from-file=ca.crt="+os.Getenv("SSL_CERT_FILE"))
	r := release{n, append([]string{"helm", "-n", n.name}, helmArgs...)}
	t.Cleanup(r.uninstall)
	return r
}

// newVolumeFolder makes a folder that every node sees.
func newVolumeFolder(t testing.TB) string {
	dir, err := os.MkdirTemp(bed, "volume") //nolint:usetesting // Nodes see only the bed's folder.
	require.NoError(t, errors.Join(err, os.Chmod(dir, 0o777)))
	return dir
}

func (r release) install(chart, values string) {
	r.t.Helper()
	r.run("install", "larder", chart, "--wait", "--timeout=2m", "-f", rig.File(r.t, baseValues), "-f", rig.File(r.t, values))
}

func (r release) in(t testing.TB) release { return release{r.with(t), r.helm} }

func (r release) run(args ...string) string {
	r.t.Helper()
	return run(r.t, slices.Concat(r.helm, args)...)
}

// uninstall also removes the CRD, which the chart keeps, so that the next test can install elsewhere.
func (r release) uninstall() {
	if r.t.Failed() {
		logs, _ := try("", r.command("logs", "-l", "app.kubernetes.io/name=larder", "--tail=25", "--prefix")...)
		r.t.Log(logs)
	}
	r.run("uninstall", "larder", "--ignore-not-found")
	r.kubectl("wait", "--for=delete", "pod", "-l", "app.kubernetes.io/component in (mirror, agent)", "--timeout=90s")
	run(r.t, "kubectl", "delete", "crd", "warmlists.larder.dev", "--ignore-not-found")
}

// admin is a client of the first pod's admin listener, with the generated token.
func (r release) admin() rig.Client {
	eventually(r.t, "secret/larder-generated", r.command("get", "secret", "larder-generated", "-o", "name")...)
	token := r.kubectl("get", "secret", "larder-generated", "-o", "go-template={{.data.token | base64decode}}")
	address := r.kubectl("get", "pod", "larder-0", "-o", "jsonpath={.status.podIP}")
	return rig.NewClient(r.t, "http://"+address+":5001").With("Authorization", "Bearer "+token)
}

func (r release) awaitHeld(reference string) {
	r.t.Helper()
	admin := r.admin()
	rig.Eventually(r.t, reference+" is held", func() bool {
		var all api.Lists
		_ = json.Unmarshal(admin.Get(api.Prefix+"warmlists").Body, &all)
		return slices.ContainsFunc(all.WarmLists, func(list warmers.Status) bool {
			return list.Source == warmers.FromCluster && slices.ContainsFunc(list.Images, func(s warmers.ImageStatus) bool {
				return s.Reference == reference && s.State == warmers.Warm
			})
		})
	})
}

// mirrorPID is that of the one Larder in this cluster's own process namespace.
func mirrorPID(t testing.TB) string {
	pids := strings.Fields(run(t, "pgrep", "-f", "^/usr/local/bin/larder serve"))
	require.Len(t, pids, 1)
	return pids[0]
}
