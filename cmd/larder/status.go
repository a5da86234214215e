package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/cluster"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

func newStatus() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [[NAMESPACE/]NAME]",
		Short: "Show a server's lists and upstreams, or one list's images",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && cmd.Flags().Changed("source") {
				return errors.New("--source needs the name of a list")
			}
			return argumentCount(0, 1)(cmd, args)
		},
	}
	output := addFormatFlag(cmd)
	finder := addSourceFlag(cmd)
	return withClient(cmd, cluster.Reader, func(client api.Client, args []string) error {
		if len(args) == 1 {
			key, err := finder.find(cmd.Context(), client, args[0])
			if err != nil {
				return err
			}
			status, err := client.ListByKey(cmd.Context(), key, 0)
			if err != nil {
				return err
			}
			return printList(cmd, status, output.chosen)
		}

		var all struct {
			api.ServerStatus
			api.Lists
		}
		var err error
		all.ServerStatus, err = client.Status(cmd.Context())
		if err != nil {
			return err
		}
		all.Lists, err = client.Lists(cmd.Context())
		if err != nil {
			return err
		}

		for _, warning := range all.Warnings {
			cmd.PrintErrln("warning:", printable(warning))
		}
		if output.chosen == formatJSON {
			return printJSON(cmd.OutOrStdout(), all)
		}
		return printText(cmd, describeLists(all.WarmLists)+"\n"+describeServer(all.ServerStatus))
	})
}

func describeLists(lists []warmers.Status) string {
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

func describeServer(s api.ServerStatus) string {
	rows := [][]string{{"UPSTREAM", "LAST ANSWER", "QUOTA", "HEALTH"}}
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
		rows = append(rows, []string{name, timeText(u.LastAnswer), cmp.Or(quota, "-"), health})
	}
	space := fmt.Sprintf("\n%s of %s used, %s pinned\n",
		bytesText(s.Space.Used), bytesText(s.Space.Limit), bytesText(s.Space.Pinned))
	return table(rows) + describeFleet(s.Fleet) + space
}

func describeFleet(fleet *peers.Status) string {
	if fleet == nil {
		return ""
	}
	rows := [][]string{
		{"FLEET", "HEALTH"},
		{"Redis", cmp.Or(fleet.Redis, "-")},
		{"object store", cmp.Or(fleet.ObjectStore, "-")},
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
