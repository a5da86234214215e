package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/preflight"
)

func TestCoverageIsGroupedByItsFix(t *testing.T) {
	report := coverage.Report{
		Summary: coverage.Summary{
			State:              coverage.AtRisk,
			Nodes:              13,
			NodesUsingMirror:   1,
			Workloads:          2,
			WorkloadsProtected: 1,
		},
		Nodes: []coverage.Node{{Name: "good", State: "Proven"}},
		Workloads: []coverage.Workload{
			{Kind: "Pod", Name: "fine", Protected: true},
			{Kind: "Job", Namespace: "shop", Name: "load", Risks: []coverage.Risk{
				{Cause: coverage.Denied, Image: "a.test/app:v1", Detail: "no\x1b[2J", Fix: "log in"},
			}},
		},
	}
	for i := range shownPerFix + 2 {
		report.Nodes = append(report.Nodes,
			coverage.Node{Name: fmt.Sprint("n", i), State: "Tainted", AtRisk: true, Detail: "gpu", Fix: "tolerate it"})
	}

	text := describeCoverage(report)
	require.Contains(t, text, "1 of 13 nodes use the mirror, and 1 of 2 workloads are protected\n")
	require.Contains(t, text, "  n9: gpu\n  and 2 more; -o json lists all\n  fix: tolerate it\n")
	require.Contains(t, text, "Workloads at risk (denied):\n  Job shop/load: a.test/app:v1: no\ufffd[2J\n  fix: log in\n")
	require.NotRegexp(t, "good|fine", text)
	require.Equal(t, exitBroken, verdictOfCoverage(report))
}

func TestCoverageGivesSpegelsFiltersAsTheyArePasted(t *testing.T) {
	report := coverage.Report{Nodes: []coverage.Node{{Spegel: true}, {}}, SpegelFilters: []string{`^a\.test/app(:|$)`}}
	text := describeCoverage(report)
	require.Contains(t, text, "1 of 2 nodes ask Spegel before the mirror\n")
	require.Contains(t, text, `  - '^a\.test/app(:|$)'`)
}

func TestDiscoveredListsShowAsOne(t *testing.T) {
	list := func(source, name string, state warmers.State, reference string) warmers.Status {
		image := warmers.ImageStatus{Result: preflight.Result{Reference: reference}, State: warmers.Warm}
		key := warmers.Key{Source: source, Name: name}
		return warmers.Status{Key: key, State: state, Images: []warmers.ImageStatus{image}}
	}
	text := describeLists([]warmers.Status{
		list(warmers.FromCluster, "discovered:linux-amd64:1", warmers.Failed, "a"),
		list(warmers.FromCluster, "discovered:linux-amd64:8", warmers.Ready, "b"),
		list(warmers.FromAdmission, "discovered:linux-amd64:8", warmers.Warming, "b"),
		list(warmers.FromAPI, "base", warmers.Ready, "a"),
	})
	require.Regexp(t, `\(discovered\) +cluster +2/2 +0 +- +failed`, text)
	require.Contains(t, text, "base")
	require.NotContains(t, text, "linux-amd64")
}
