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
		Long: "Run the mirror. With no flags, it caches the well-known public registries on 127.0.0.1:5000,\n" +
			"and serves its console on http://127.0.0.1:5001.\n\n" +
			"An upstream is a registry that Larder may pull from. Credentials and TLS for one go in the --config file.",
		Example: "  larder serve\n" +
			"  larder serve --upstream registry.example.com --max-size 200GiB\n" +
			"  larder serve --listen :5000 --warm-file images.txt --config larder.yaml",
		Args: cobra.NoArgs,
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
