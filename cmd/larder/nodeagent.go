package main

import (
	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/internal/setting"
)

func newNodeAgent() *cobra.Command {
	var settings server.AgentSettings
	cmd := &cobra.Command{
		Use:   "node-agent",
		Short: "Keep this node's containerd pointed at the mirror, and pre-pull images",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := resolveSettings(cmd, &settings.UpstreamSettings); err != nil {
				return err
			}
			if settings.InDaemonSet() {
				setting.UseChartValues()
			}
			err := server.RunAgent(cmd.Context(), settings, cmd.ErrOrStderr())
			return setting.Reword(err, settingNames(cmd))
		},
	}
	settings.AddFlags(cmd.Flags())
	return cmd
}
