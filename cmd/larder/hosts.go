package main

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/nodeconfig"
)

type hostsCommand struct {
	upstreams    server.UpstreamSettings
	config       nodeconfig.Config
	runtime, dir string
	write, force bool
	output       *format
}

func newHosts() *cobra.Command {
	var h hostsCommand
	cmd := &cobra.Command{
		Use:   "hosts",
		Short: "Print or write the files that point a node's runtime at the mirror",
		Long: "Print or write the files that point a node's runtime at the mirror.\n\n" +
			"There is one entry for each upstream, so give the same --config or --upstream flags as to serve.",
		Example: "  larder hosts --mirror http://10.0.0.5:5000 --write\n" +
			"  larder hosts --runtime crio --mirror https://larder.example.com",
		Args: cobra.NoArgs,
		RunE: h.run,
	}
	flags := cmd.Flags()
	h.upstreams.AddNameFlags(flags)
	flags.StringVar(&h.config.Mirror, "mirror", "http://127.0.0.1:5000", "`URL` at which nodes reach the pull API")
	flags.StringVar(&h.config.CAFile, "mirror-ca", "",
		"`path` of an https mirror's CA file: on the node, or on this machine for a runtime such as talos")
	flags.StringSliceVar(&h.config.Except, "except", nil, "upstream `NAME` to leave out, where * is anything (repeatable)")
	flags.StringSliceVar(&h.config.Include, "include", nil,
		"Red Hat registry `NAME` to mirror although CRI-O, podman and OpenShift may then miss its signatures (repeatable)")
	flags.BoolVar(&h.config.CatchAll, "default", false,
		"also send every other registry to the mirror; containerd then reports their login errors as 404")
	flags.StringVar(&h.config.Agent, "for-agent", "",
		"write files that the node agent of the install `NAMESPACE/NAME` takes over, as for a node image")
	flags.StringVar(&h.config.Spegel.Address, "spegel", "", "`HOST:PORT` of the node's Spegel, to ask before the mirror")
	flags.BoolVar(&h.config.Spegel.Embedded, "embedded-mirror", false,
		"ask the embedded registry mirror of k3s or RKE2 before the mirror")
	flags.StringVar(&h.runtime, "runtime", "containerd", "`name`: "+strings.Join(nodeconfig.Runtimes(), ", "))
	flags.BoolVar(&h.write, "write", false, "write the files to where the runtime looks")
	flags.StringVar(&h.dir, "dir", "", "write the files to this `folder`")
	flags.BoolVar(&h.force, "force", false, "replace files that Larder did not write")
	h.output = addFormatFlag(cmd)
	return cmd
}

func (h *hostsCommand) run(cmd *cobra.Command, _ []string) error {
	if err := resolveSettings(cmd, &h.upstreams); err != nil {
		return err
	}
	upstreams, err := h.upstreams.Config()
	if err != nil {
		return err
	}
	h.config.Upstreams = upstreams.Names()
	if err := h.checkForAgent(); err != nil {
		return err
	}
	if h.config.CAFile != "" && nodeconfig.CarriesCA(h.runtime) {
		pem, err := text.ReadFile(h.config.CAFile)
		if err != nil {
			return fmt.Errorf("--mirror-ca: %w", err)
		}
		h.config.CA = cmp.Or(string(pem), "empty")
		h.config.CAFile = ""
	}

	plan, err := nodeconfig.NewPlan(h.runtime, h.config)
	if err != nil {
		return err
	}
	if h.dir != "" {
		plan.Dir = h.dir
		h.write = true
	} else if h.write && plan.Dir == "" {
		return fmt.Errorf("the files for %s have no place on a node: give --dir", h.runtime)
	}

	var out strings.Builder
	if h.write {
		written, removed, err := plan.Write(plan.Dir, h.force)
		if err != nil {
			return err
		}
		for _, path := range written {
			fmt.Fprintln(&out, "wrote", path)
		}
		for _, path := range removed {
			fmt.Fprintln(&out, "removed", path)
		}
	} else {
		describeFiles(&out, plan)
	}

	if h.output.chosen == formatJSON {
		return printJSON(cmd.OutOrStdout(), plan)
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), out.String())
	for _, note := range plan.Notes {
		cmd.PrintErrln("note:", note)
	}
	return err
}

var installName = regexp.MustCompile(`^[a-z0-9-]+/[a-z0-9-]+$`)

func (h *hostsCommand) checkForAgent() error {
	switch {
	case h.config.Agent == "":
	case !installName.MatchString(h.config.Agent):
		return fmt.Errorf("--for-agent %q is not the NAMESPACE/NAME of the mirror's Service", h.config.Agent)
	case !slices.Contains([]string{"containerd", "nodeadm", "kind"}, strings.ToLower(h.runtime)):
		return errors.New("--for-agent needs --runtime containerd, nodeadm or kind")
	case h.config.CatchAll:
		return errors.New("--for-agent excludes --default, since the agent keeps no such entry")
	}
	return nil
}

// describeFiles prints a lone file bare, so that it can be redirected into place.
func describeFiles(out *strings.Builder, plan nodeconfig.Plan) {
	if len(plan.Files) == 1 {
		out.WriteString(plan.Files[0].Content)
		return
	}
	for _, file := range plan.Files {
		fmt.Fprintf(out, "# %s\n%s\n", path.Join(plan.Dir, file.Path), file.Content)
	}
}
