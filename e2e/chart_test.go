//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
)

const chart = "../deploy/helm/larder"

func TestChartIsRepeatableAndConfined(t *testing.T) {
	t.Parallel()
	plain := run(t, "helm", "template", "larder", chart)
	for _, forbidden := range []string{"tolerations", "hostPath", "hostPort", "hostNetwork", "DaemonSet"} {
		require.NotContains(t, plain, forbidden)
	}
	require.Contains(t, plain, "--max-size=45.000Gi")
	namespaced := run(t, "helm", "template", "larder", chart, "--set", "scope=namespace")
	require.NotRegexp(t, "ClusterRole|CustomResourceDefinition|Webhook|nodes", namespaced)
	onOpenShift := run(t, "helm", "template", "larder", chart, "--api-versions", "security.openshift.io/v1")
	require.NotContains(t, onOpenShift, "runAsUser")

	everything := []string{"helm", "template", "larder", chart, "-f", rig.File(t, `
image: {pullPolicy: Always}
imagePullSecrets: [{name: own}]
replicas: 3
redis: {url: "redis://redis:6379", passwordSecret: redis}
objectStore: {url: "s3://cache?endpoint=http://s3:8333&region=x", credentialsSecret: s3}
service: {clusterIP: 10.96.0.50}
tls: {issuerRef: {name: ca}, ipAddresses: [10.96.0.50]}
webhook: {issuerRef: {name: ca}}
clientCredentials: true
credentialHelpers: {image: helpers, command: [cp, /helper, /helpers/]}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
loadTest: {enabled: true, args: [quay.io/a/b:1]}
nodeAgent: {enabled: true, caSecret: ca, prePull: {namespaces: [a], private: true}}`)}
	full := run(t, everything...)
	require.Equal(t, full, run(t, everything...))
	require.Equal(t, 4, strings.Count(full, "imagePullPolicy: Always"), "each container has it")
	require.Equal(t, 3, strings.Count(full, `imagePullSecrets: [{"name":"own"}]`), "each pod has them")

	for setting, want := range map[string]string{
		"replicas=2":             "needs redis.url",
		"image.pulPolicy=Never":  "pulPolicy",
		"clientCredentials=true": "plain text",
		"persistence.size=50GB":  "persistence/size",
	} {
		out, err := try(t, "helm", "template", "larder", chart, "--set", setting)
		require.Error(t, err)
		require.Contains(t, out, want)
	}
}
