package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/server"
)

func newVersion() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	output := addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		if output.chosen == formatJSON {
			versions := map[string]string{"version": server.Version(), "go": runtime.Version(), "platform": platform}
			return printJSON(cmd.OutOrStdout(), versions)
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "larder", server.Version(), runtime.Version(), platform)
		return err
	}
	return cmd
}
