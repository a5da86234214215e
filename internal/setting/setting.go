// Package setting names a setting in messages as the operator knows it: by its flag or, in a cluster, by its chart value.
package setting

import (
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
)

// inChart belongs to the process, as its log does: it is either started by the chart or not.
var inChart atomic.Bool

// UseChartValues makes [Name] give chart values from now on.
func UseChartValues() { inChart.Store(true) }

// Name names the setting that has a flag, such as "--max-size".
func Name(flag string) string {
	if inChart.Load() {
		return ChartValue(flag)
	}
	return flag
}

// ChartValue names the chart value that sets a flag.
func ChartValue(flag string) string {
	name := strings.TrimPrefix(flag, "--")
	if value, ok := ownValues[name]; ok {
		return value
	}
	return "config." + name
}

// ownValues has the flags that the chart sets from a value of their own. The rest are keys of its value config.
var ownValues = map[string]string{
	"admin-token-file":            "adminTokenSecret",
	"allow-plaintext-credentials": "allowPlaintextCredentials",
	"client-credentials":          "clientCredentials",
	"cluster-key-file":            "clusterKeySecret",
	"concurrent-pulls":            "nodeAgent.prePull.concurrency",
	"discover":                    "discovery.enabled",
	"discover-budget":             "discovery.budget",
	"discover-kind":               "customKinds",
	"discover-lapse":              "discovery.lapse",
	"discover-namespaces":         "discovery.namespaceSelector",
	"discover-refresh":            "discovery.refresh",
	"discover-selector":           "discovery.selector",
	"docker-config":               "dockerConfigSecret",
	"except":                      "nodeAgent.except",
	"external-url":                "ingress.host",
	"hosts-dir":                   "nodeAgent.hostsDir",
	"htpasswd":                    "pullLoginSecret",
	"image-caches":                "imageCaches",
	"kubernetes":                  "scope",
	"mirror":                      "nodeAgent.mirror",
	"mirror-ca":                   "nodeAgent.caSecret",
	"notification-token-file":     "notificationTokenSecret",
	"object-store":                "objectStore.url",
	"object-store-max-size":       "objectStore.maxSize",
	"pre-pull-namespace":          "nodeAgent.prePull.namespaces",
	"pre-pull-private":            "nodeAgent.prePull.private",
	"redis-password-file":         "redis.passwordSecret",
	"redis-url":                   "redis.url",
	"runtime-socket":              "nodeAgent.socket",
	"spegel":                      "nodeAgent.spegel",
	"startup-taint":               "nodeAgent.startupTaint",
	"startup-timeout":             "nodeAgent.startupTimeout",
	"tls-cert":                    "tls.existingSecret",
	"tls-key":                     "tls.existingSecret",
	"webhook-listen":              "webhook.port",
	"webhook-tls-cert":            "webhook.existingSecret",
	"webhook-tls-key":             "webhook.existingSecret",
}

var flagPattern = regexp.MustCompile(`\B--[a-z][a-z-]*`)

// Reword applies [Name] to each of the given flags in an error's text. It is for the errors that stop
// a start, which come from the checks of every setting.
func Reword(err error, flags []string) error {
	if err == nil {
		return nil
	}
	text := flagPattern.ReplaceAllStringFunc(err.Error(), func(flag string) string {
		if slices.Contains(flags, strings.TrimPrefix(flag, "--")) {
			return Name(flag)
		}
		return flag
	})
	return reworded{text: text, cause: err}
}

type reworded struct {
	text  string
	cause error
}

func (r reworded) Error() string { return r.text }
func (r reworded) Unwrap() error { return r.cause }
