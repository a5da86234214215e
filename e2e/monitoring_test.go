//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

const monitoring = "../deploy/monitoring/"

func readText(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func TestAlertsFireAndEachHasItsRunbookEntry(t *testing.T) {
	t.Parallel()
	run(t, "promtool", "test", "rules", monitoring+"alerts_test.yaml")
	rules := readText(t, monitoring+"alerts.yaml")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		require.Contains(t, readText(t, "../docs/runbook.md"), "## "+alert[1]+"\n")
		require.Contains(t, readText(t, monitoring+"alerts_test.yaml"), `alertname="`+alert[1]+`"`)
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(readText(t, monitoring+"dashboard.json")), &dashboard))
	var rules strings.Builder
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			variables := strings.NewReplacer("$__rate_interval", "5m", "$__range", "1h")
			fmt.Fprintf(&rules, "  - {record: r, expr: %q}\n", variables.Replace(target.Expr))
		}
	}
	file := rig.File(t, "groups:\n- name: dashboard\n  rules:\n"+rules.String())
	run(t, "promtool", "check", "rules", "--lint=none", file)
}

func TestEveryMetricThatMonitoringNamesIsExported(t *testing.T) {
	t.Parallel()
	options := registrytest.Options{Quirks: registrytest.Quirks{Quota: 100}}
	f := startFleet(t, options, 2, "--object-store=file://"+t.TempDir())
	r, image := f.replicas[0], f.up.AddImage("app", "v1", 1000)
	f.replicas[1].Pull("app", "v1", image)
	r.Pull("app", "v1", image)
	r.Pull("app", "v2", f.up.AddImage("app", "v2", 1000))
	r.edit(http.MethodPut, "warmlists/base", "up.test/app:gone")
	r.list("base?wait=30s")
	exported := string(r.Admin.Get("/metrics").Body)
	// These need Kubernetes, whose tests ask for them by name.
	needCluster := regexp.MustCompile(`^larder_(node|workload|webhook)`)
	inCluster := readText(t, "cluster/mirror_test.go") + readText(t, "cluster/nodes_test.go")
	used := readText(t, monitoring+"alerts.yaml") + readText(t, monitoring+"dashboard.json")
	for _, name := range regexp.MustCompile(`larder_\w+`).FindAllString(used, -1) {
		if needCluster.MatchString(name) {
			require.Regexp(t, `"`+name+`["{]`, inCluster)
		} else {
			require.True(t, regexp.MustCompile(`(?m)^`+name+`[{ ]`).MatchString(exported), "%s is not exported", name)
		}
	}
}
