package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/cluster"
	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

type warmCommand struct {
	inputs
	cmd     *cobra.Command
	request api.Request
	timeout time.Duration
	strict  bool
	output  *format
	delete  bool
	finder  *listFinder
	// nodeSelector is as it was typed.
	nodeSelector []string
}

func newWarm() *cobra.Command {
	w := warmCommand{cmd: &cobra.Command{
		Use:   "warm NAME REF|FILE|DIR|-...",
		Short: "Cache a list of images and keep it cached; wait until that is done",
		Long: "Send a warm list, replacing any of that name, and wait until it is ready or has failed.\n" +
			"With --pre-pull, also wait until the nodes have the images.\n" +
			"With --delete and only a name, remove that list.\n\n" +
			"Exit status: 0 ready; 1 an image is broken, does not fit, or failed on a node; " +
			"2 wrong usage or unreadable input; " +
			"3 inconclusive, or not finished in time.",
		Example: "  helm template . | larder warm release -\n" +
			"  larder warm base nginx:1.27 redis:7 --platform all\n" +
			"  larder warm proxies 'registry.k8s.io/kube-proxy semver=\">=1.30 <2\" newest=3'\n" +
			"  larder warm model ghcr.io/team/model:v3 --pre-pull --node-selector pool=gpu\n" +
			"  larder warm --delete base",
	}}
	w.cmd.Args = w.checkArguments
	flags := w.cmd.Flags()
	w.addFlags(w.cmd)
	w.addUpstreamFlags(w.cmd)
	flags.StringSliceVar(&w.request.Platforms, "platform", nil,
		"`OS/ARCH` to warm, or all (repeatable; default: the server's)")
	flags.StringVar(&w.request.Refresh, "refresh", "", "`time` between checks of each image (default 15m)")
	flags.StringSliceVar(&w.request.Credentials, "use-credentials", nil,
		"`name` of credentials in the server's configuration (repeatable)")
	flags.BoolVar(&w.request.Referrers, "referrers", false, "also warm signatures and other referrers")
	flags.BoolVar(&w.request.PrePull, "pre-pull", false, "also put the images onto nodes, and wait until they have them")
	flags.StringArrayVar(&w.nodeSelector, "node-selector", nil,
		"`KEY=VALUE` label of the nodes to pre-pull onto (repeatable; default: all nodes)")
	flags.DurationVar(&w.timeout, "timeout", 30*time.Minute,
		"how long to wait; the server goes on warming after that; 0s for no limit")
	flags.BoolVar(&w.strict, "strict", false, "also fail on a cached image that is gone upstream, or could not be checked")
	w.output = addFormatFlag(w.cmd)
	flags.BoolVar(&w.delete, "delete", false, "remove the list, and release its pins")
	server.MarkCommandLineOnly(flags, "delete")
	w.finder = addSourceFlag(w.cmd)
	return withConnection(connection{cmd: w.cmd, role: cluster.Admin, upstreams: &w.upstreams}, w.run)
}

func (w *warmCommand) checkArguments(cmd *cobra.Command, args []string) error {
	switch {
	case w.delete && len(args) != 1:
		return fmt.Errorf("usage: %s --delete NAME", cmd.CommandPath())
	case w.delete:
		return nil
	case w.finder.source != "" && w.finder.source != warmers.FromAPI:
		return errors.New("a list that is sent always has the source api")
	}
	return argumentCount(2, math.MaxInt)(cmd, args)
}

func (w *warmCommand) run(client api.Client, args []string) error {
	if w.delete {
		return w.deleteList(client, args[0])
	}
	return w.sendList(client, args[0], args[1:])
}

func (w *warmCommand) deleteList(client api.Client, name string) error {
	key, err := w.finder.find(w.cmd.Context(), client, name)
	if err != nil {
		return err
	}
	if err := client.DeleteList(w.cmd.Context(), key); err != nil {
		return err
	}
	return printResult(w.cmd, w.output, key, "deleted the list "+fullName(key)+"\n")
}

func (w *warmCommand) sendList(client api.Client, name string, sources []string) error {
	if _, err := warmers.APIKey(name); err != nil {
		return err
	}
	if err := w.readNodeSelector(); err != nil {
		return err
	}
	collectGarbageEarly()
	if err := w.read(w.cmd, sources, true); err != nil {
		return err
	}
	if err := w.requireImages(w.cmd, sources); err != nil {
		return err
	}
	images, warnings := preflight.Pulled(&w.list)
	w.printWarnings(w.cmd, warnings)
	// A list that lacks some images would release their pins.
	if err := w.outcome(w.cmd, w.printFailedCharts(w.cmd)); err != nil {
		w.cmd.PrintErrln("larder: nothing was sent, since some images could not be seen")
		return err
	}
	if err := (warmers.Spec{Images: images}).Malformed(); err != nil {
		w.cmd.PrintErrf("larder: nothing was sent: %s: %v\n", preflight.InvalidReference, err)
		return exitBroken
	}
	w.request.Images = []string{}
	for _, image := range images {
		w.request.Images = append(w.request.Images, image.Reference)
	}
	for _, pattern := range w.list.Patterns() {
		w.request.Patterns = append(w.request.Patterns, pattern.TagPattern)
	}

	ctx, cancel := context.WithTimeout(w.cmd.Context(), cmp.Or(w.timeout, math.MaxInt64))
	defer cancel()
	status, err := client.PutList(ctx, name, w.request)
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status == http.StatusInsufficientStorage {
		w.cmd.PrintErrln("larder:", printable(problem.Detail))
		return exitBroken
	}
	if err != nil {
		return err
	}
	status, err = awaitList(ctx, w.cmd, client, status)
	if w.request.PrePull && status.PrePull == nil {
		status.PrePull = &warmers.PrePullStatus{State: prepull.Waiting, Detail: "this replica does not report on nodes"}
	}
	if err == nil && verdictOfList(status, w.strict) == nil {
		status, err = awaitPrePull(ctx, w.cmd, client, status)
	}
	if err != nil {
		return err
	}
	addSources(status, images)
	status.Warnings = warnings
	return w.report(status)
}

func (w *warmCommand) readNodeSelector() (err error) {
	if len(w.nodeSelector) > 0 && !w.request.PrePull {
		return errors.New("--node-selector needs --pre-pull")
	}
	w.request.NodeSelector, err = prepull.ParseNodeSelector(w.nodeSelector)
	if err != nil {
		return fmt.Errorf("--node-selector: %w", err)
	}
	return nil
}

func (w *warmCommand) report(status warmers.Status) error {
	verdict := verdictOfList(status, w.strict)
	switch {
	case status.State == warmers.Warming:
		w.cmd.PrintErrln("larder: stopped waiting; the server goes on warming")
	case verdict != nil && status.State == warmers.Ready:
		defer w.cmd.PrintErrln("larder: every image is cached, but some are broken upstream or could not be checked")
	case verdict == nil && mayYetSucceed(status.PrePull):
		w.cmd.PrintErrln("larder: stopped waiting; the nodes go on pulling")
	}
	return cmp.Or(printList(w.cmd, status, w.output.chosen), verdict, verdictOfPrePull(status.PrePull))
}

// awaitList shows progress until the list has had its attempt, or ctx ends.
func awaitList(
	ctx context.Context, cmd *cobra.Command, client api.Client, status warmers.Status,
) (warmers.Status, error) {
	progress := newListProgress(cmd)
	defer progress.finish()
	for progress.show(status); status.State == warmers.Warming && ctx.Err() == nil; progress.show(status) {
		next, err := nextStatus(ctx, cmd, client, status)
		if err != nil {
			return status, err
		}
		status = next
	}
	return status, nil
}

// pollInterval is longer for a long list, whose status is large.
func pollInterval(status warmers.Status) time.Duration {
	return 250*time.Millisecond + time.Duration(len(status.Images))*200*time.Microsecond
}

// nextStatus asks for a list again. It returns the last status if ctx has ended, or a later try may succeed.
func nextStatus(ctx context.Context, cmd *cobra.Command, client api.Client, last warmers.Status) (warmers.Status, error) {
	next, err := client.ListByKey(ctx, last.Key, pollInterval(last))
	switch {
	case ctx.Err() != nil:
		return last, nil //nolint:nilerr // The caller reports what is known so far.
	case isFinal(err):
		return last, err
	case err != nil:
		time.Sleep(pollInterval(last)) // The list is durable, so a server that restarts takes it up again.
		return last, nil               //nolint:nilerr // The next call tries again.
	case next.Revision != last.Revision:
		cmd.PrintErrf("larder: someone else has changed the list %q\n", last.Name)
		return last, exitInconclusive
	}
	return next, nil
}

// addSources puts back the files and lines, which the server was not sent.
func addSources(status warmers.Status, images []imagelist.Image) {
	sources := map[string][]imagelist.Source{}
	for _, image := range images {
		sources[image.Reference] = image.Sources
	}
	for i, image := range status.Images {
		status.Images[i].Sources = sources[image.Reference]
	}
}

func verdictOfList(status warmers.Status, strict bool) (code error) {
	if status.State != warmers.Ready {
		code = exitInconclusive
	}
	for _, pattern := range status.Patterns {
		if pattern.Verdict.Broken() && (len(pattern.Tags) == 0 || strict) {
			return exitBroken
		}
	}
	for _, image := range status.Images {
		// While the upstream answers, nodes get the version that it has, not the older one that is held.
		superseded := image.Digest != "" && image.Digest != image.HeldDigest && !image.Verdict.Inconclusive()
		failed := image.State == warmers.Failed
		counts := failed || superseded || strict || image.Verdict == preflight.SignatureInvalid
		unusable := image.Verdict.Broken() || image.Verdict == preflight.NoSpace
		switch {
		case counts && unusable, failed && image.Verdict == preflight.OK:
			return exitBroken
		case counts && image.Verdict != preflight.OK:
			code = exitInconclusive
		}
	}
	return code
}

func printList(cmd *cobra.Command, status warmers.Status, format string) error {
	if format == formatJSON {
		return printJSON(cmd.OutOrStdout(), status)
	}
	rows := make([]tableRow, len(status.Images))
	for i, image := range status.Images {
		cells := []string{string(image.State), cmp.Or(string(image.Verdict), "-"), sizeText(image.Size)}
		rows[i] = tableRow{Result: image.Result, cells: cells}
		if move := image.LastMove; move != nil && move.Held {
			rows[i].Warnings = append(slices.Clip(image.Warnings), move.String())
		}
		if len(image.Workloads) > 0 {
			rows[i].Reference += " (" + strings.Join(image.Workloads, ", ") + ")"
		}
	}
	verb := "is"
	if status.State == warmers.Failed {
		verb = "has"
	}
	footer := fmt.Sprintf("\nlist %s %s %s\n", fullName(status.Key), verb, describeState(status)) + describePrePullOf(status)
	return printText(cmd, imageTable([]string{"STATE", "VERDICT", "SIZE"}, rows)+describePatterns(status)+footer)
}

func describeState(status warmers.Status) string {
	text := string(status.State)
	if status.Detail != "" {
		text += ": " + status.Detail
	}
	if status.SourceError != "" && status.SourceError != status.Detail {
		text += "; its file cannot be used: " + strings.ReplaceAll(status.SourceError, "\n", "; ")
	}
	return printable(text)
}
