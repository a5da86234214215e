package main

import (
	"cmp"
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

type checkCommand struct {
	inputs
	platforms, bundles []string
	deep               bool
	output             *format
}

func newCheck() *cobra.Command {
	var c checkCommand
	cmd := &cobra.Command{
		Use:   "check REF|FILE|DIR|-...",
		Short: "Prove that images pull, from the tag down to the last layer",
		Long: "Prove that images pull, from the tag down to the last layer. " +
			"It asks the registries, and needs no server.\n\n" +
			"Exit status: 0 all pull; 1 an image is broken; 2 wrong usage or unreadable input; " +
			"3 inconclusive (registry unreachable or rate-limited).",
		Example: "  larder check nginx:1.27 deploy/\n  helm template . | larder check - --platform linux/amd64,linux/arm64",
		RunE:    c.run,
	}
	c.addFlags(cmd)
	c.addUpstreamFlags(cmd)
	c.addChangedSinceFlag(cmd)
	server.AddPlatformFlag(cmd.Flags(), &c.platforms)
	cmd.Flags().StringSliceVar(&c.bundles, "bundle", nil, "check the manifests inside this OLM bundle `image` (repeatable)")
	cmd.Flags().BoolVar(&c.deep, "deep", false, "download and hash every layer")
	c.output = addFormatFlag(cmd, formatJUnit, formatGitHub, formatSARIF, formatPinned)
	return cmd
}

func (c *checkCommand) run(cmd *cobra.Command, args []string) error {
	if err := resolveSettings(cmd, &c.upstreams); err != nil {
		return err
	}
	if err := argumentCount(1, math.MaxInt)(cmd, slices.Concat(args, c.bundles)); err != nil {
		return err
	}
	platforms, err := oci.ParsePlatforms(c.platforms)
	if err != nil {
		return err
	}
	verifier, err := c.upstreams.Verifier()
	if err != nil {
		return err
	}
	collectGarbageEarly()
	if err := c.read(cmd, args, true); err != nil {
		return err
	}

	config, err := callersUpstreams(cmd, &c.upstreams)
	if err != nil {
		return err
	}
	set, err := upstream.NewSet(config)
	if err != nil {
		return err
	}
	defer set.Close()
	source := upstream.Direct{Set: set}
	brokenBundles, err := c.readBundles(cmd, source)
	if err == nil && len(brokenBundles) == 0 {
		err = c.requireImages(cmd, slices.Concat(args, c.bundles))
	}
	if err != nil {
		return err
	}

	checker := preflight.NewChecker(source, preflight.Options{Platforms: platforms, Deep: c.deep, Verifier: verifier})
	emptyPatterns := preflight.AddMatches(cmd.Context(), checker, &c.list)
	images, warnings := preflight.Pulled(&c.list)
	c.printWarnings(cmd, warnings)
	step, finish := countingBar(cmd, "checking", len(images))
	results := checker.CheckAll(cmd.Context(), images, step)
	finish()
	if cmd.Context().Err() != nil {
		cmd.PrintErrln("larder: interrupted")
		return exitInconclusive
	}

	report := preflight.Report{
		Images:   slices.Concat(results, emptyPatterns, brokenBundles, c.summary.Charts),
		Warnings: slices.Concat(warnings, c.summary.Unreadable),
	}
	if report.Images == nil {
		report.Images = []preflight.Result{}
	}
	return c.outcome(cmd, cmp.Or(printReport(cmd, report, c.output.chosen), verdictOf(report.Images)))
}

// callersUpstreams may contact any registry that the input names, as the caller's own tools would.
func callersUpstreams(cmd *cobra.Command, settings *server.UpstreamSettings) (upstream.Config, error) {
	config, err := settings.Config()
	config.AllowAny = !config.NoBuiltIn
	config.DockerConfig = cmp.Or(config.DockerConfig, callersDockerConfig())
	config.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	return config, err
}

// callersDockerConfig finds where docker login or podman login has left credentials.
func callersDockerConfig() string {
	home, _ := os.UserHomeDir()
	for _, path := range []string{
		os.Getenv("REGISTRY_AUTH_FILE"),
		filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker")), "config.json"),
		filepath.Join(cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), filepath.Join(home, ".config")), "containers", "auth.json"),
	} {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// readBundles returns a result for each bundle that does not pull.
func (c *checkCommand) readBundles(cmd *cobra.Command, source preflight.Source) (broken []preflight.Result, err error) {
	for _, name := range c.bundles {
		ref, err := oci.ParseReference(strings.TrimPrefix(name, "docker://"))
		if err == nil {
			err = preflight.ReadBundle(cmd.Context(), source, ref, &c.list)
		}
		if failure, ok := errors.AsType[*preflight.Failure](err); ok {
			image := imagelist.Image{Reference: ref.String()}
			broken = append(broken, preflight.ResultOf(image, preflight.Image{Failure: failure}))
		} else if err != nil {
			return nil, err
		}
	}
	return broken, nil
}

func verdictOf(results []preflight.Result) (code error) {
	for _, r := range results {
		if r.Verdict.Broken() {
			return exitBroken
		}
		if r.Verdict != preflight.OK {
			code = exitInconclusive
		}
	}
	return code
}
