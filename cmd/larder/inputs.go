package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/ryanuber/go-glob"
	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/helm"
	"github.com/larder/larder/cmd/larder/internal/render"
	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/internal/patterns"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
)

// inputs turns a command's arguments into a list of images.
type inputs struct {
	ignore      []string
	options     render.Options
	fetchCharts bool
	upstreams   server.UpstreamSettings

	list    imagelist.List
	summary render.Summary
}

func (in *inputs) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&in.list.DeclaredOnly, "declared-only", false,
		"leave out images that are only inferred, as from variables and arguments")
	flags.StringSliceVar(&in.ignore, "ignore", nil,
		"leave out references that match `PATTERN`, where * is anything (repeatable)")
	flags.StringSliceVar(&in.options.Exclude, "exclude", nil,
		"leave out files and folders that match `PATTERN`, where * is anything (repeatable)")
	flags.BoolVar(&in.options.NoRender, "no-render", false, "read files as they are, with no kustomize, helm or Compose")
	flags.BoolVar(&in.options.BuildImages, "build-images", false, "also read the Dockerfiles and CI pipelines in folders")
	flags.StringSliceVarP(&in.options.Values, "values", "f", nil, "values `file` for the charts that are found (repeatable)")
	flags.StringArrayVar(&in.options.Set, "set", nil, "`KEY=VALUE` for the charts that are found, as in helm (repeatable)")
	flags.BoolVarP(&in.options.AllWarnings, "verbose", "v", false, "print every warning")
	server.MarkCommandLineOnly(flags, "values")
	server.MarkCommandLineOnly(flags, "set")
}

// addUpstreamFlags is for the commands that may contact registries themselves.
func (in *inputs) addUpstreamFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&in.fetchCharts, "fetch-charts", false, "download the charts of releases, and missing dependencies")
	in.upstreams.AddFlags(cmd.Flags())
}

// addChangedSinceFlag is not for warm, whose list would lose the images that have not changed.
func (in *inputs) addChangedSinceFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&in.options.ChangedSince, "changed-since", "",
		"leave out the images that the Git `REF` already had")
	server.MarkCommandLineOnly(cmd.Flags(), "changed-since")
}

// collectGarbageEarly keeps the largest input within 400 MiB, where the heap would otherwise grow to twice what it holds.
func collectGarbageEarly() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(300 << 20)
	}
}

// pathLike keeps a mistyped file name from being looked up on Docker Hub.
var pathLike = regexp.MustCompile(`(?i)^[./~]|/$|\\|^[^:@]*\.(ya?ml|json|txt|list|csv)$`)

// read takes files, folders, "-" and, if allowed, references.
func (in *inputs) read(cmd *cobra.Command, args []string, allowReferences bool) (err error) {
	in.list.Ignore = in.isIgnored
	var paths []string
	for _, arg := range args {
		_, missing := os.Lstat(arg)
		mayBeImage := arg != render.Stdin && missing != nil && allowReferences
		switch {
		case mayBeImage && patterns.IsTagPattern(arg):
			in.list.AddPatternLine(arg, imagelist.Source{})
		case mayBeImage && !pathLike.MatchString(arg):
			in.list.Add(arg, imagelist.Source{})
		default:
			paths = append(paths, arg)
		}
	}
	if in.options.NoRender && (in.fetchCharts || len(in.options.Values)+len(in.options.Set) > 0) {
		return errors.New("--no-render does not go with --fetch-charts, --values or --set")
	}
	if in.fetchCharts {
		config, err := callersUpstreams(cmd, &in.upstreams)
		if err != nil {
			return err
		}
		in.options.Fetcher = &helm.Fetcher{Upstreams: config}
		defer in.options.Fetcher.Close()
	}
	in.options.Stdin = cmd.InOrStdin()
	in.summary, err = render.Read(cmd.Context(), paths, in.options, &in.list)
	return err
}

func (in *inputs) isIgnored(reference string) bool {
	return slices.ContainsFunc(in.ignore, func(pattern string) bool {
		spelledOut, err := oci.ParseReference(pattern)
		return glob.Glob(pattern, reference) || err == nil && spelledOut.String() == reference
	})
}

// requireImages fails if nothing was found, unless that is because of --ignore or --changed-since.
func (in *inputs) requireImages(cmd *cobra.Command, args []string) error {
	switch {
	case !in.list.IsEmpty(), len(in.summary.Charts) > 0:
	case in.options.ChangedSince != "":
		cmd.PrintErrln("larder: no image is new since", printable(in.options.ChangedSince))
	case in.list.Ignored > 0:
		cmd.PrintErrln("warning: --ignore left out every image")
	default:
		in.printWarnings(cmd, in.list.Warnings)
		_ = in.outcome(cmd, nil) // This prints the files that could not be read. The status is the same.
		return fmt.Errorf("no images found in %s", strings.Join(args, ", "))
	}
	return nil
}

// outcome completes a command's verdict with the files in folders that could not be read. A broken image outranks them.
func (in *inputs) outcome(cmd *cobra.Command, verdict error) error {
	if len(in.summary.Unreadable) == 0 {
		return verdict
	}
	for _, file := range in.summary.Unreadable {
		cmd.PrintErrln("larder:", printable(file.String()))
	}
	if verdict == nil || errors.Is(verdict, exitInconclusive) {
		return exitWrongCall
	}
	return verdict
}

// printFailedCharts is for the commands whose output has no place for them.
func (in *inputs) printFailedCharts(cmd *cobra.Command) (verdict error) {
	for _, chart := range in.summary.Charts {
		for _, source := range chart.Sources {
			line := fmt.Sprintf("%s: %s: %s: %s", source.Place, chart.Verdict, chart.Reference, chart.Detail)
			cmd.PrintErrln(printable(line))
		}
	}
	return verdictOf(in.summary.Charts)
}
