// Larder is an in-cluster OCI registry mirror.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/larder/larder/cmd/larder/internal/kustomize"
	"github.com/larder/larder/cmd/larder/internal/server"
)

// exitCode ends the program when the output has already said why.
type exitCode int

const (
	exitBroken       exitCode = 1
	exitWrongCall    exitCode = 2
	exitInconclusive exitCode = 3 // nothing is known to be broken, but a check was inconclusive
)

func (c exitCode) Error() string { return "exit status " + strconv.Itoa(int(c)) }

func main() {
	kustomize.ServeIfWorker()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the program at once.
	root := newRoot()
	if filepath.Base(os.Args[0]) == pluginFile {
		presentAsPlugin(root)
	}
	err := root.ExecuteContext(ctx)
	code, explained := errors.AsType[exitCode](err)
	if err != nil && !explained {
		fmt.Fprintln(os.Stderr, "larder:", err)
		code = exitWrongCall
	}
	os.Exit(int(code))
}

// Help lists the commands in the order in which a newcomer meets them.
func init() { cobra.EnableCommandSorting = false }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "larder",
		Short: "An in-cluster OCI registry mirror",
		Long: "An in-cluster OCI registry mirror.\n\n" +
			"Every setting is a flag, a LARDER_* variable and a key in the --config file.",
		Version:       server.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().String(server.ConfigFlag, "", "YAML `file` with settings")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(
		newServe(),
		newImages(),
		newCheck(),
		newWarm(),
		newStatus(),
		newCache(),
		newHosts(),
		newLoadTest(),
		newNodeAgent(),
		newVersion(),
	)
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"}) // It has just been added.
	// Left alone, it would answer a misspelt shell with help text, and success.
	completion.RunE = func(*cobra.Command, []string) error {
		return errors.New("name a shell: bash, zsh, fish or powershell")
	}
	return root
}

// resolveSettings completes a command's flags from the environment and the
// configuration file. A command that knows upstreams passes their settings.
func resolveSettings(cmd *cobra.Command, upstreams *server.UpstreamSettings) error {
	names := settingNames(cmd.Root())
	for _, warning := range server.Misspelt(names) {
		cmd.PrintErrln("warning:", warning)
	}
	sections, err := server.Resolve(cmd.Flags(), names)
	if upstreams != nil {
		upstreams.Sections = sections
	}
	return err
}

// settingNames lists the flags that are also variables and keys in the file.
func settingNames(cmd *cobra.Command) (names []string) {
	for _, flag := range ownFlags(cmd) {
		if server.IsSetting(flag) {
			names = append(names, flag.Name)
		}
	}
	return names
}

// ownFlags lists the flags of a command and its subcommands, except those that cobra adds.
func ownFlags(cmd *cobra.Command) (flags []*pflag.Flag) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Annotations[cobra.FlagSetByCobraAnnotation] == nil {
			flags = append(flags, f)
		}
	})
	for _, sub := range cmd.Commands() {
		if sub.Name() != "completion" {
			flags = append(flags, ownFlags(sub)...)
		}
	}
	return flags
}
