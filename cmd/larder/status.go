package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/cluster"
	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

type statusCommand struct {
	cmd             *cobra.Command
	output          *format
	finder          *listFinder
	discovered      bool
	requireCoverage bool
}

func newStatus() *cobra.Command {
	s := &statusCommand{cmd: &cobra.Command{
		Use:   "status [[NAMESPACE/]NAME]",
		Short: "Show a server's lists, upstreams and coverage, or one list's images",
	}}
	s.cmd.Args = s.checkArguments
	s.output = addFormatFlag(s.cmd)
	s.finder = addSourceFlag(s.cmd)
	flags := s.cmd.Flags()
	flags.BoolVar(&s.discovered, "discovered", false, "show the discovered images, each with its workloads")
	flags.BoolVar(&s.requireCoverage, "require-coverage", false,
		"exit 1 if a node or a workload is at risk, and 3 if that is not known")
	server.MarkCommandLineOnly(flags, "discovered")
	return withClient(s.cmd, cluster.Reader, s.run)
}

func (s *statusCommand) checkArguments(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) == 0 && cmd.Flags().Changed("source"):
		return errors.New("--source needs the name of a list")
	case len(args) > 0 && s.discovered:
		return errors.New("--discovered takes no list")
	case (len(args) > 0 || s.discovered) && s.requireCoverage:
		return errors.New("--require-coverage is for the whole cluster, so it takes no list and no --discovered")
	}
	return argumentCount(0, 1)(cmd, args)
}

func (s *statusCommand) run(client api.Client, args []string) error {
	switch {
	case len(args) == 1:
		return s.showList(client, args[0])
	case s.discovered:
		lists, err := client.Lists(s.cmd.Context())
		if err != nil {
			return err
		}
		_, discovered := splitDiscovered(lists.WarmLists)
		return printResult(s.cmd, s.output, discovered, describeDiscovered(discovered.Images))
	}
	return s.showAll(client)
}

func (s *statusCommand) showList(client api.Client, name string) error {
	key, err := s.finder.find(s.cmd.Context(), client, name)
	if err != nil {
		return err
	}
	status, err := client.ListByKey(s.cmd.Context(), key, 0)
	if err != nil {
		return err
	}
	return printList(s.cmd, status, s.output.chosen)
}

func (s *statusCommand) showAll(client api.Client) (err error) {
	var all struct {
		api.ServerStatus
		api.Lists
		Coverage *coverage.Report `json:"coverage,omitempty"`
	}
	all.ServerStatus, err = client.Status(s.cmd.Context())
	if err != nil {
		return err
	}
	all.Lists, err = client.Lists(s.cmd.Context())
	if err != nil {
		return err
	}
	all.Coverage, err = s.coverageOf(client)
	if err != nil {
		return err
	}

	for _, warning := range all.Warnings {
		s.cmd.PrintErrln("warning:", printable(warning))
	}
	text := describeLists(all.WarmLists) + describePatterns(all.WarmLists...) + describeSkippedFiles(all.ServerStatus) + "\n"
	text += describePrePulls(all.WarmLists, all.Coverage)
	text += describeServer(all.ServerStatus)
	if all.Coverage != nil {
		text += "\n" + describeCoverage(*all.Coverage)
	}
	err = printResult(s.cmd, s.output, all, text)
	if err != nil || !s.requireCoverage {
		return err
	}
	return verdictOfCoverage(*all.Coverage)
}

// coverageOf returns nil if the server has no report, and none is required.
func (s *statusCommand) coverageOf(client api.Client) (*coverage.Report, error) {
	report, err := client.Coverage(s.cmd.Context())
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status == http.StatusNotFound && !s.requireCoverage {
		return nil, nil
	}
	return &report, err
}

func describeLists(lists []warmers.Status) string {
	lists, discovered := splitDiscovered(lists)
	if len(discovered.Images) > 0 {
		discovered.Detail = "--discovered shows them"
		lists = append(lists, discovered)
	}
	if len(lists) == 0 {
		return "no warm lists\n"
	}
	rows := [][]string{{"NAMESPACE", "LIST", "SOURCE", "WARM", "BROKEN UPSTREAM", "CHECKED", "STATE"}}
	for _, list := range lists {
		var warm, broken int
		for _, image := range list.Images {
			if image.State == warmers.Warm {
				warm++
			}
			if image.Verdict.Broken() {
				broken++
			}
		}
		rows = append(rows, []string{
			cmp.Or(list.Namespace, "-"),
			list.Name,
			list.Source,
			fmt.Sprintf("%d/%d", warm, len(list.Images)),
			strconv.Itoa(broken),
			timeText(list.Checked),
			describeState(list),
		})
	}
	return table(rows)
}

func describeSkippedFiles(s api.ServerStatus) string {
	rows := [][]string{{"SKIPPED FILE", "CAUSE"}}
	for _, skipped := range s.SkippedFiles {
		rows = append(rows, []string{skipped.File, strings.ReplaceAll(skipped.Cause, "\n", "; ")})
	}
	return section(rows)
}

func describeServer(s api.ServerStatus) string {
	rows := [][]string{{"UPSTREAM", "CHECKED", "QUOTA", "HEALTH"}}
	for _, u := range s.Upstreams {
		var quota string
		if u.Quota != nil {
			quota = fmt.Sprintf("%d/%d", u.Quota.Remaining, u.Quota.Limit)
		}
		name := u.Name
		otherURL := func(other upstream.Status) bool { return other.Name == u.Name && other.URL != u.URL }
		if slices.ContainsFunc(s.Upstreams, otherURL) {
			name += " at " + u.URL
		}
		health := strings.TrimSuffix(u.Health+": "+u.Detail, ": ")
		checked := cmp.Or(u.Checked, u.LastAnswer) // The first release gives only the latter.
		rows = append(rows, []string{name, timeText(checked), cmp.Or(quota, "-"), health})
	}
	space := fmt.Sprintf("\n%s of %s used, %s pinned\n",
		bytesText(s.Space.Used), bytesText(s.Space.Limit), bytesText(s.Space.Pinned))
	if n := s.Notifications; n != nil {
		space += fmt.Sprintf("notifications: %d tags refreshed, %d ignored, last %s\n", n.Tags, n.Ignored, timeText(n.Last))
	}
	policies := describePolicies(s.Policies) + describeHeldMoves(s.HeldMoves)
	return table(rows) + describeLogins(s.Upstreams) + policies + describeFleet(s.Fleet) + space
}

func describeLogins(upstreams []upstream.Status) string {
	rows := [][]string{{"CLOUD LOGIN", "CLOUD", "TOKEN EXPIRES", "PROBLEM"}}
	for _, u := range upstreams {
		if u.Login != nil {
			rows = append(rows, []string{u.Name, u.Login.Cloud, timeText(u.Login.ValidUntil), cmp.Or(u.Login.Problem, "-")})
		}
	}
	return section(rows)
}

func describePolicies(policies []api.Policy) string {
	rows := [][]string{{"POLICY", "FOR", "SETTING"}}
	for _, p := range policies {
		rows = append(rows, []string{p.Kind, p.For, p.Setting})
	}
	return section(rows)
}

func describeFleet(fleet *peers.Status) string {
	if fleet == nil {
		return ""
	}
	rows := [][]string{
		{"FLEET", "HEALTH"},
		{"Redis", cmp.Or(fleet.Redis, "-")},
		{strings.TrimSpace("object store " + fleet.ObjectStoreURL), cmp.Or(fleet.ObjectStore, "-")},
	}
	for _, r := range fleet.Replicas {
		health := "not answering"
		if r.Answering {
			health = "ok"
		}
		rows = append(rows, []string{r.URL, health})
	}
	return "\n" + table(rows)
}
