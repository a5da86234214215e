package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

// prePullProgressEvery keeps the log of a rollout to thousands of nodes short.
const prePullProgressEvery = 2 * time.Second

// nodeRetryWait outlasts a node's first retry, so that a restart of the mirror does not fail a pipeline. Tests shorten it.
var nodeRetryWait = 45 * time.Second

// awaitPrePull shows progress until the nodes have the images or have failed, or ctx ends.
func awaitPrePull(
	ctx context.Context, cmd *cobra.Command, client api.Client, status warmers.Status,
) (warmers.Status, error) {
	var shown string
	var shownAt time.Time
	lastHope := time.Now()
	for mayYetSucceed(status.PrePull) {
		if status.PrePull.State != prepull.NodeFailed || status.PrePull.Pulling > 0 {
			lastHope = time.Now()
		} else if time.Since(lastHope) > nodeRetryWait {
			break
		}
		line := describePrePull(prepull.Status(*status.PrePull))
		if line != shown && time.Since(shownAt) >= prePullProgressEvery {
			cmd.PrintErrln("pre-pull:", line)
			shown = line
			shownAt = time.Now()
		}
		if !pause.For(ctx, pollInterval(status)) {
			break
		}
		next, err := nextStatus(ctx, cmd, client, status)
		if err != nil {
			return status, err
		}
		if next.PrePull != nil { // A replica of the first release knows nothing of it.
			status = next
		}
	}
	return status, nil
}

// mayYetSucceed reports whether waiting could bring all the images to the nodes.
func mayYetSucceed(status *warmers.PrePullStatus) bool {
	switch {
	case status == nil, status.State == prepull.ImageWithheld:
		return false
	case status.State == prepull.Waiting:
		return true
	}
	return status.Done < status.Nodes
}

func verdictOfPrePull(status *warmers.PrePullStatus) error {
	switch {
	case status == nil, status.State == prepull.Done:
		return nil
	case status.State == prepull.NodeFailed, status.State == prepull.ImageWithheld:
		return exitBroken
	}
	return exitInconclusive
}

func describePrePull(status prepull.Status) string {
	if status.State == prepull.NodeFailed { // Its detail repeats the first failure.
		return status.String()
	}
	return printable(status.Detail)
}

// describePrePullOf is the end of a list's own page. It is empty if the list asks for none.
func describePrePullOf(list warmers.Status) string {
	if list.PrePull == nil {
		return ""
	}
	var out strings.Builder
	status := prepull.Status(*list.PrePull)
	fmt.Fprintf(&out, "pre-pull (%s): %s\n", printable(string(status.State)), describePrePull(status))
	for _, f := range list.PrePull.Failures {
		fmt.Fprintln(&out, " ", printable(f.Node+": "+f.Reference+": "+f.Detail))
	}
	return out.String()
}

// describePrePulls is a table of all that is pre-pulled. It is empty if nothing is.
func describePrePulls(lists []warmers.Status, report *coverage.Report) string {
	rows := [][]string{{"PRE-PULL", "DONE", "PULLING", "WAITING", "FAILED", "SKIPPED", "STATE"}}
	add := func(name string, s prepull.Status) {
		state := string(s.State)
		if s.State == prepull.NodeFailed {
			state += ": " + s.Failures[0].Node + ": " + s.Failures[0].Detail
		} else if s.State != prepull.Done && s.State != prepull.Pulling {
			state += ": " + s.Detail
		}
		rows = append(rows, []string{name, fmt.Sprintf("%d/%d", s.Done, s.Nodes),
			strconv.Itoa(s.Pulling), strconv.Itoa(s.Waiting), strconv.Itoa(s.Failed), strconv.Itoa(s.Skipped), state})
	}
	for _, list := range lists {
		if list.PrePull != nil {
			add("list "+fullName(list.Key), prepull.Status(*list.PrePull))
		}
	}
	if report != nil {
		for _, w := range report.Workloads {
			if w.PrePull != nil {
				add(w.String(), *w.PrePull)
			}
		}
	}
	if len(rows) == 1 {
		return ""
	}
	return table(rows) + "\n"
}
