package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/larder/larder/internal/coverage"
)

// shownPerFix is how many nodes or workloads are named for one fix.
const shownPerFix = 10

// remedy is one kind of problem, with what mends it.
type remedy struct{ heading, fix string }

// describeCoverage groups what is at risk by its fix, since one setting often mends many.
func describeCoverage(report coverage.Report) string {
	var out strings.Builder
	s := report.Summary
	if len(report.Nodes) > 0 {
		fmt.Fprintf(&out, "%d of %d nodes use the mirror, and ", s.NodesUsingMirror, s.Nodes)
	}
	fmt.Fprintf(&out, "%d of %d workloads are protected\n", s.WorkloadsProtected, s.Workloads)
	for _, unknown := range report.Unknown {
		fmt.Fprintln(&out, "not known:", printable(unknown))
	}

	nodes := map[remedy][]string{}
	for _, node := range report.Nodes {
		if node.AtRisk {
			r := remedy{"Nodes without the mirror (" + node.State + ")", node.Fix}
			nodes[r] = append(nodes[r], node.Name+": "+node.Detail)
		}
	}
	workloads := map[remedy][]string{}
	for _, w := range report.Workloads {
		for _, risk := range w.Risks {
			r := remedy{"Workloads at risk (" + string(risk.Cause) + ")", risk.Fix}
			workloads[r] = append(workloads[r], fmt.Sprintf("%s: %s: %s", w, risk.Image, risk.Detail))
		}
	}
	describeRemedies(&out, nodes)
	describeRemedies(&out, workloads)
	describeSpegel(&out, report)
	return out.String()
}

func describeSpegel(out *strings.Builder, report coverage.Report) {
	var nodes int
	for _, node := range report.Nodes {
		if node.Spegel {
			nodes++
		}
	}
	if nodes > 0 {
		fmt.Fprintf(out, "\n%d of %d nodes ask Spegel before the mirror\n", nodes, len(report.Nodes))
	}
	if len(report.SpegelFilters) == 0 {
		return
	}
	fmt.Fprintln(out, "Spegel gives private images to any pod, unless spegel.registryFilters in its chart has:")
	for _, filter := range report.SpegelFilters {
		fmt.Fprintf(out, "  - '%s'\n", printable(filter))
	}
}

func describeRemedies(out *strings.Builder, affected map[remedy][]string) {
	inOrder := func(a, b remedy) int { return cmp.Or(cmp.Compare(a.heading, b.heading), cmp.Compare(a.fix, b.fix)) }
	for _, r := range slices.SortedFunc(maps.Keys(affected), inOrder) {
		fmt.Fprintf(out, "\n%s:\n", printable(r.heading))
		lines := affected[r]
		for _, line := range lines[:min(len(lines), shownPerFix)] {
			fmt.Fprintln(out, " ", printable(line))
		}
		if more := len(lines) - shownPerFix; more > 0 {
			fmt.Fprintf(out, "  and %d more; -o json lists all\n", more)
		}
		fmt.Fprintln(out, "  fix:", printable(r.fix))
	}
}

func verdictOfCoverage(report coverage.Report) error {
	switch report.Summary.State {
	case coverage.Protected:
		return nil
	case coverage.AtRisk:
		return exitBroken
	}
	return exitInconclusive
}
