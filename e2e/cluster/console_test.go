//go:build e2e

package cluster

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/browser"
)

// consoleShowsCoverage needs the lists of prePullsUnlessTainted.
func consoleShowsCoverage(t *testing.T, r release, apps namespace) {
	apps.apply(deployment("unmirrored", "elsewhere.test/app:v1", 0))
	for _, screen := range []browser.Screen{browser.Desktop, browser.Phone} {
		tab := browser.Open(t, screen, r.admin().URL+"/#/coverage")
		signIn := func(account string) {
			tab.Fill("#token", r.kubectl("create", "token", account))
			tab.Use("#sign-in button")
		}

		signIn("larder-reader")
		tab.Shows("#summary", "at risk in an outage Nodes that use the mirror: 1 of 1")
		tab.Shows("#nodes", "node1 Proven")
		tab.Shows("#workloads", "Deployment nodes/unmirrored at risk.*What to do: add elsewhere.test to config.upstream")
		tab.Shows("#pre-pull", "nodes/base Done 1 of 1")
		tab.Shows("#pre-pull", "nodes/garbage NodeFailed 0 of 1 1 failed.*node1: .*What to do")
		tab.RequireSound("coverage")

		tab.Use(`#pre-pull a[href^="#/lists/base"]`)
		tab.Shows("#summary", "ready")
		require.Empty(t, tab.Text("#refresh"), "a reader cannot refresh")
		tab.Go("#/check")
		tab.Shows("main", "A check needs the admin role")

		tab.Use("#sign-out")
		signIn("larder-admin")
		tab.Fill("#images", "elsewhere.test/app:v1")
		tab.Use("#run")
		tab.Shows("#verdicts", `allow it with config\.upstream.*the chart value config\.upstream`)
	}
}
