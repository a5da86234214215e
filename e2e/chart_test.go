//go:build e2e

package e2e

import (
	"regexp"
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
prometheusRule: {enabled: true}
dashboard: {enabled: true}
loadTest: {enabled: true, args: [quay.io/a/b:1]}
nodeAgent: {enabled: true, caSecret: ca, prePull: {namespaces: [a], private: true}}`)}
	full := run(t, everything...)
	require.Equal(t, full, run(t, everything...))
	require.Equal(t, 5, strings.Count(full, "imagePullPolicy: Always"), "each container has it")
	require.Equal(t, 3, strings.Count(full, `imagePullSecrets: [{"name":"own"}]`), "each pod has them")

	for setting, want := range map[string]string{
		"replicas=2":                                    "needs redis.url",
		"image.pulPolicy=Never":                         "pulPolicy",
		"clientCredentials=true":                        "plain text",
		"persistence.size=50GB":                         "persistence/size",
		"config.max-size=54GB":                          "but the volume has 50Gi",
		"secretNamespaces={*}":                          "set allSecretNamespaces",
		"webhook.port=5001":                             "webhook.port",
		"nodeAgent.spegel.enabled=true":                 "need nodeAgent.enabled",
		"allSecretNamespaces=true,scope=namespace":      "needs scope: cluster",
		"nodeAgent.enabled=true,tls.existingSecret=tls": "set service.clusterIP",
	} {
		out, err := try(t, "helm", "template", "larder", chart, "--set", setting)
		require.Error(t, err)
		require.Contains(t, out, want)
	}
}

func TestChartSuitsRealClouds(t *testing.T) {
	t.Parallel()
	render := func(settings string) string { return run(t, "helm", "template", "larder", chart, "--set", settings) }
	const three = "replicas=3,redis.url=redis://redis"
	for settings, want := range map[string][]string{
		"replicas=1":                  {"--webhook-listen=:10250", `admissions.enforcer/disabled: "true"`},
		"commonLabels.team=a":         {"team: a", "helm.sh/chart: larder-"},
		"webhook.port=8443":           {"--webhook-listen=:8443", "containerPort: 8443"},
		three:                         {"kind: PodDisruptionBudget", "topologyKey: kubernetes.io/hostname"},
		"prometheusRule.enabled=true": {"alert: LarderDown", "{{ $labels.reference }}"},
		"dashboard.enabled=true":      {`grafana_dashboard: "1"`, `"panels"`},
		"config.max-size=50GiB":       {"max-size: 50GiB"},
		"config.max-size=90Gi,persistence.expandedSize=100Gi":                {"max-size: 90Gi"},
		"service.clusterIP=fd00::50,loadTest.enabled=true,loadTest.args={a}": {"--target=http://[fd00::50]:5000"},
	} {
		for _, text := range want {
			require.Contains(t, render(settings), text, settings)
		}
	}
	for _, settings := range []string{"replicas=1", three + ",podDisruptionBudget.enabled=false"} {
		require.NotContains(t, render(settings), "PodDisruptionBudget")
	}

	clusterRole := regexp.MustCompile(`(?s)kind: ClusterRole\n.*?\n---`)
	mayGetAnySecret := func(settings string) bool {
		return strings.Contains(strings.Join(clusterRole.FindAllString(render(settings), -1), ""), "secrets")
	}
	require.False(t, mayGetAnySecret("secretNamespaces={a}"))
	require.True(t, mayGetAnySecret("allSecretNamespaces=true"))
}
