package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/internal/child"
	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/loadtest"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/preflight"
)

type loadTestCommand struct {
	inputs
	plan                   loadtest.Plan
	upstreams, platforms   []string
	passwordFile, htmlFile string
	output                 *format
}

func newLoadTest() *cobra.Command {
	l := &loadTestCommand{}
	cmd := &cobra.Command{
		Use:   "loadtest [REF|FILE|DIR|-...]",
		Short: "Measure how fast a registry or mirror serves pulls",
		Long: "Measure how fast a registry or mirror serves pulls.\n" +
			"With no images it generates some; with no --target it tests a throwaway Larder.\n\n" +
			"Exit status: 0 every threshold is met; 1 one is not; 2 wrong usage; 3 the test could not run to its end.",
		Example: "  larder loadtest\n" +
			"  larder loadtest --scenario steady --target http://10.0.0.5:5000 --rate 50 --duration 1m --html report.html",
		RunE: l.run,
	}
	l.addFlags(cmd)

	flags := cmd.Flags()
	p := &l.plan
	flags.StringVar(&p.Scenario, "scenario", "rollout", "`name`: "+strings.Join(loadtest.Scenarios(), ", "))
	flags.StringSliceVar(&p.Targets, "target", nil,
		"`[NAME=]URL` of a registry or mirror, or origin for the built-in upstream (repeatable)")
	flags.IntVar(&p.Nodes, "nodes", 16, "nodes that pull at once")
	flags.Float64Var(&p.Rate, "rate", 0, "start this many pulls a second, however many are running")
	flags.IntVar(&p.Pulls, "pulls", 0, "pulls in a round (default for a rollout: each image on each node)")
	flags.DurationVar(&p.Duration, "duration", 0, "how long a round starts pulls (default, with no --pulls: 10s)")
	flags.IntVar(&p.Rounds, "rounds", 0, "turns that each target gets (default 1, or 3 with several targets)")
	flags.DurationVar(&p.PullTimeout, "pull-timeout", 5*time.Minute, "when a pull counts as failed")
	flags.BoolVar(&p.NoVerify, "no-verify", false, "check sizes but not digests, which saves the load generator CPU")
	flags.BoolVar(&p.ByPath, "by-path", false, "name the upstream in the path, in place of ?ns=")
	flags.StringVar(&p.Username, "username", "", "`user` to log in to the targets as")
	flags.StringVar(&l.passwordFile, "password-file", "", "`file` with that user's password")
	flags.StringSliceVar(&l.platforms, "platform", []string{"linux/amd64"}, "`OS/ARCH` of the nodes")
	flags.StringSliceVar(&l.upstreams, "upstream", nil, "`NAME[=URL]` for the throwaway Larder to allow (repeatable)")
	flags.BoolVar(&p.AllowPublicPulls, "allow-public-pulls", false,
		"pull images whose registry may be public, and spend its quota")
	flags.BoolVar(&p.AllowChurn, "allow-churn", false, "allow a test that may evict real images from a target's cache")

	u := &p.Upstream
	u.ImageSize = 64 << 20
	flags.StringVar(&u.Listen, "upstream-listen", "",
		"`address` of the built-in upstream (default with a --target: 127.0.0.1:5050)")
	flags.IntVar(&u.Images, "image-count", 0, "images to generate (default 10; 1 for a rollout, 40 for churn)")
	flags.Var((*server.Size)(&u.ImageSize), "image-size", "size of each generated image")
	flags.DurationVar(&u.Latency, "upstream-latency", 20*time.Millisecond,
		"the built-in upstream's delay before each answer")
	flags.Var((*server.Size)(&u.Bandwidth), "upstream-bandwidth",
		"the built-in upstream's bytes a second in all; 0 for no limit")
	flags.Var((*server.Size)(&u.ConnBandwidth), "upstream-connection-bandwidth",
		"the built-in upstream's bytes a second for each connection; 0 for no limit")
	flags.IntVar(&u.FailEvery, "upstream-fail-every", 0, "have the built-in upstream answer every `N`th request with 503")
	flags.IntVar(&u.CutEvery, "upstream-cut-every", 0, "have the built-in upstream cut off every `N`th blob")

	t := &p.Thresholds
	flags.Float64Var(&t.MaxErrorRate, "max-error-rate", 0, "share of pulls that may fail, from 0 to 1")
	flags.DurationVar(&t.MaxP99, "max-p99", 0, "fail if the p99 of a pull's time is above this")
	flags.DurationVar(&t.MaxFirstByteP99, "max-first-byte-p99", 0,
		"fail if the p99 of the wait for a first byte is above this")
	flags.Float64Var(&t.MinRate, "min-rate", 0, "fail below this many pulls a second")
	flags.Float64Var(&t.MaxUpstreamRatio, "max-upstream-ratio", 0, "fail if upstream bytes per byte needed are above this")
	flags.StringVar(&l.htmlFile, "html", "", "also write the report, with charts, to this `file`")
	l.output = addFormatFlag(cmd)
	return cmd
}

func (l *loadTestCommand) run(cmd *cobra.Command, args []string) error {
	if err := l.completePlan(cmd, args); err != nil {
		return err
	}
	test, err := loadtest.Start(l.plan)
	if err != nil {
		return err
	}
	defer test.Close()

	targets := l.plan.Targets
	if len(targets) == 0 {
		mirror, err := l.startThrowaway(cmd.Context(), test)
		if err != nil {
			return err
		}
		defer mirror.Stop()
		targets = []string{"larder=" + mirror.URL}
	} else if at := test.UpstreamURL(); at != "" {
		cmd.PrintErrf("A mirror must reach the built-in upstream, "+
			"so for one elsewhere give --upstream-listen an address that it can see:\n"+
			"  Larder:        --upstream %s=%s\n  distribution:  proxy.remoteurl: %[2]s\n", loadtest.UpstreamName, at)
	}

	stopProgress := showLoad(cmd, test)
	report, err := test.Run(cmd.Context(), targets)
	stopProgress()
	if err != nil {
		cmd.PrintErrln("larder:", printable(err.Error()))
		return exitInconclusive
	}
	return l.print(cmd, report)
}

func (l *loadTestCommand) completePlan(cmd *cobra.Command, args []string) error {
	if err := resolveSettings(cmd, nil); err != nil {
		return err
	}
	platforms, err := oci.ParsePlatforms(l.platforms)
	if err != nil {
		return err
	}
	if len(platforms) != 1 {
		return errors.New("--platform must be the one platform of the nodes")
	}
	l.plan.Platform = platforms[0]

	if (l.plan.Username == "") != (l.passwordFile == "") {
		return errors.New("--username and --password-file go together")
	}
	if l.passwordFile != "" {
		l.plan.Password, err = text.ReadSecret(l.passwordFile)
		if err != nil {
			return fmt.Errorf("--password-file: %w", err)
		}
	}

	if l.htmlFile != "" { // Better found out before the test than after it.
		if err := checkWritable(l.htmlFile); err != nil {
			return fmt.Errorf("--html: %w", err)
		}
	}
	if len(args) == 1 && slices.Contains(loadtest.Scenarios(), args[0]) {
		return fmt.Errorf("arguments are images; did you mean --scenario %s?", args[0])
	}
	if len(args) > 0 {
		l.plan.Images, err = l.readImages(cmd, args)
		if err != nil {
			return err
		}
	}
	// An outside mirror is configured beforehand, so it needs a port that stays.
	if len(l.plan.Targets) > 0 {
		l.plan.Upstream.Listen = cmp.Or(l.plan.Upstream.Listen, "127.0.0.1:5050")
	}
	return l.plan.Complete()
}

// checkWritable leaves a file as it finds it.
func checkWritable(path string) error {
	_, missing := os.Lstat(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	if missing != nil {
		err = os.Remove(path)
	}
	return errors.Join(err, file.Close())
}

func (l *loadTestCommand) readImages(cmd *cobra.Command, args []string) (refs []oci.Reference, err error) {
	if err := l.read(cmd, args, true); err != nil {
		return nil, err
	}
	images, warnings := preflight.Pulled(&l.list)
	l.printWarnings(cmd, warnings)
	if err := l.outcome(cmd, nil); err != nil {
		return nil, err
	}
	if len(images) == 0 {
		return nil, fmt.Errorf("no images found in %s", strings.Join(args, ", "))
	}
	for _, image := range images {
		ref, _ := oci.ParseReference(image.Reference) // Malformed ones are reported below.
		refs = append(refs, ref)
	}
	return refs, warmers.Spec{Images: images}.Malformed()
}

// startThrowaway allows the mirror only the upstreams that the test needs.
func (l *loadTestCommand) startThrowaway(ctx context.Context, test *loadtest.Test) (*child.Server, error) {
	upstreams := slices.Clone(l.upstreams)
	for _, ref := range l.plan.Images {
		if !slices.Contains(upstreams, ref.Repo.Host) {
			upstreams = append(upstreams, ref.Repo.Host)
		}
	}
	if at := test.UpstreamURL(); at != "" {
		upstreams = []string{loadtest.UpstreamName + "=" + at}
	}
	args := []string{
		"--no-built-in-upstreams",
		"--upstream=" + strings.Join(upstreams, ","),
		fmt.Sprint("--max-size=", l.plan.CacheSize()),
	}
	if l.plan.Scenario == "outage" {
		args = append(args, "--tag-ttl=1s") // Or a short run would never notice it.
	}

	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return child.Serve(ctx, self, args...)
}

func (l *loadTestCommand) print(cmd *cobra.Command, report loadtest.Report) (verdict error) {
	var settings [][]string
	for _, s := range report.Settings {
		settings = append(settings, []string{s.Name + ":", s.Value})
	}
	out := fmt.Sprintf("%s\n\n%s\n%s", printable(report.Summary()), table(settings), table(report.Table()))
	for _, note := range report.Notes() {
		out += "\n" + printable(note) //nolint:modernize // There are only a few.
	}
	err := printResult(cmd, l.output, report, strings.TrimRight(out, "\n")+"\n")
	if l.htmlFile != "" {
		var page bytes.Buffer
		err = errors.Join(err, report.WriteHTML(&page), os.WriteFile(l.htmlFile, page.Bytes(), 0o644))
	}

	if report.Interrupted || slices.ContainsFunc(report.Targets, func(r loadtest.Result) bool { return r.Problem != "" }) {
		verdict = exitInconclusive
	} else if slices.ContainsFunc(report.Targets, func(r loadtest.Result) bool { return len(r.Breaches) > 0 }) {
		verdict = exitBroken
	}
	return cmp.Or(err, verdict)
}
