package main

import (
	"log/slog"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/internal/setting"
)

func newServe() *cobra.Command {
	var settings server.Settings
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the mirror",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := resolveSettings(cmd, &settings.UpstreamSettings); err != nil {
				return err
			}
			if settings.InCluster() {
				setting.UseChartValues()
			}
			s, err := server.New(cmd.Context(), settings, cmd.ErrOrStderr())
			if err != nil {
				return setting.Reword(err, settingNames(cmd))
			}
			slog.SetDefault(s.Log()) // Package background logs there.
			server.LimitMemory(cmd.Context(), s.Log())
			signal.Ignore(syscall.SIGHUP) // People send it for a reload, and would lose running pulls.
			return s.Run(cmd.Context())
		},
	}
	settings.AddFlags(cmd.Flags())
	return cmd
}
