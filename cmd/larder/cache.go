package main

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/cluster"
	"github.com/larder/larder/warmers/api"
)

func newCache() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "List, purge, verify, export and import a server's cached images",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return fmt.Errorf("usage: %s ls|rm|verify|export|import|history|accept", cmd.CommandPath())
		},
	}
	cmd.AddCommand(newCacheList(), newCacheRemove(), newCacheVerify(), newCacheExport(), newCacheImport())
	cmd.AddCommand(newCacheHistory(), newCacheAccept())
	return cmd
}

func newCacheList() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the cached images", Args: cobra.NoArgs}
	output := addFormatFlag(cmd)
	return withClient(cmd, cluster.Reader, func(client api.Client, _ []string) error {
		cached, err := client.Images(cmd.Context())
		if err != nil {
			return err
		}
		rows := [][]string{{"SIZE", "LAST USE", "COMPLETE", "PINNED", "IMAGE"}}
		for _, image := range cached.Images {
			rows = append(rows, []string{
				bytesText(image.Size),
				timeText(image.LastUse),
				yesOrNo(image.Whole),
				yesOrNo(image.Pinned),
				image.Reference,
			})
		}
		return printResult(cmd, output, cached, table(rows))
	})
}

func newCacheRemove() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rm REF...",
		Short: "Purge images, keeping the layers that others need",
		Args:  argumentCount(1, math.MaxInt),
	}
	output := addFormatFlag(cmd)
	return withClient(cmd, cluster.Admin, func(client api.Client, args []string) error {
		for _, reference := range args {
			purged, err := client.Purge(cmd.Context(), reference)
			if err == nil {
				line := fmt.Sprintf("removed %s, freeing %s\n", purged.Reference, bytesText(purged.Freed))
				err = printResult(cmd, output, purged, line)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func newCacheVerify() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Verify every cached file's digest, and delete damaged files; exit 1 if there were any",
		Args:  cobra.NoArgs,
	}
	output := addFormatFlag(cmd)
	return withClient(cmd, cluster.Admin, func(client api.Client, _ []string) (verdict error) {
		result, err := client.Verify(cmd.Context())
		if err != nil {
			return err
		}
		var out strings.Builder
		for _, d := range result.Damaged {
			fmt.Fprintln(&out, "damaged and dropped:", d)
			verdict = exitBroken
		}
		fmt.Fprintf(&out, "%d files, %s, %d damaged\n", result.Files, bytesText(result.Bytes), len(result.Damaged))
		return cmp.Or(printResult(cmd, output, result, out.String()), verdict)
	})
}

func yesOrNo(holds bool) string {
	if holds {
		return "yes"
	}
	return "no"
}
