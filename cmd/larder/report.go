package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

const (
	formatJUnit  = "junit"
	formatGitHub = "github"
	formatSARIF  = "sarif"
	formatPinned = "pinned"

	shownSources = 5
)

func printReport(cmd *cobra.Command, report preflight.Report, format string) error {
	switch format {
	case formatJSON:
		return printJSON(cmd.OutOrStdout(), report)
	case formatJUnit:
		return printJUnit(cmd, report)
	case formatGitHub:
		return printText(cmd, annotations(report)+summary(report.Images))
	case formatSARIF:
		return printJSON(cmd.OutOrStdout(), sarifOf(report))
	case formatPinned:
		return printPinned(cmd, report.Images)
	}
	return printText(cmd, verdictTable(report.Images)+summary(report.Images))
}

// urgency sorts broken images first, and those with nothing to report last.
func urgency(r preflight.Result) int {
	switch {
	case r.Verdict.Broken():
		return 0
	case r.Verdict != preflight.OK:
		return 1
	case len(r.Warnings) > 0:
		return 2
	}
	return 3
}

func verdictTable(results []preflight.Result) string {
	rows := make([]tableRow, len(results))
	for i, r := range results {
		rows[i] = tableRow{Result: r, cells: []string{string(r.Verdict)}}
	}
	return imageTable([]string{"VERDICT"}, rows)
}

type tableRow struct {
	preflight.Result
	cells []string // before the image's name
}

// imageTable puts failures first, each with its explanation below it.
func imageTable(headings []string, rows []tableRow) string {
	slices.SortStableFunc(rows, func(a, b tableRow) int { return cmp.Compare(urgency(a.Result), urgency(b.Result)) })
	lines := [][]string{append(headings, "IMAGE")}
	for _, row := range rows {
		lines = append(lines, append(row.cells, row.Reference))
		for _, line := range explanation(row.Result) {
			lines = append(lines, append(make([]string, len(headings)), "  "+line))
		}
	}
	return table(lines)
}

// explanation is the cause and the places of anything that needs attention.
func explanation(r preflight.Result) (lines []string) {
	if r.Detail != "" {
		lines = append(lines, r.Detail)
	}
	for _, warning := range r.Warnings {
		lines = append(lines, "warning: "+warning)
	}
	if len(lines) == 0 {
		return nil
	}
	for _, source := range r.Sources[:min(len(r.Sources), shownSources)] {
		lines = append(lines, "at "+describeSource(source))
	}
	if more := len(r.Sources) - shownSources; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more; -o json lists all", more))
	}
	return lines
}

func describeSource(s imagelist.Source) string {
	text := s.String()
	if s.Object != "" {
		text += " in " + s.Object
	}
	if s.Inferred {
		text += " (inferred)"
	}
	return text
}

func count(results []preflight.Result) (broken, inconclusive int) {
	for _, r := range results {
		if r.Verdict.Broken() {
			broken++
		} else if r.Verdict != preflight.OK {
			inconclusive++
		}
	}
	return broken, inconclusive
}

func summary(results []preflight.Result) string {
	broken, inconclusive := count(results)
	return fmt.Sprintf("\n%d ok, %d broken, %d inconclusive\n", len(results)-broken-inconclusive, broken, inconclusive)
}

// printPinned keeps a failed image as it was, so that the list loses nothing.
func printPinned(cmd *cobra.Command, results []preflight.Result) error {
	var out strings.Builder
	for _, r := range results {
		reference := printable(r.Reference)
		if r.Verdict != preflight.OK {
			cmd.PrintErrln(printable(fmt.Sprintf("%s is not pinned: %s: %s", r.Reference, r.Verdict, r.Detail)))
		} else if !strings.Contains(reference, "@") {
			reference += "@" + string(r.Digest)
		}
		fmt.Fprintln(&out, reference)
	}
	lines := slices.Compact(slices.Sorted(strings.Lines(out.String())))
	return printText(cmd, strings.Join(lines, ""))
}
