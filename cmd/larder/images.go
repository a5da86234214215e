package main

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder/larder/warmers/imagelist"
)

func newImages() *cobra.Command {
	var in inputs
	cmd := &cobra.Command{
		Use:     "images FILE|DIR|-...",
		Short:   "Print the images that files, charts and kustomizations would deploy",
		Example: "  larder images deploy/\n  helm template . | larder images - -o json",
		Args:    argumentCount(1, math.MaxInt),
	}
	in.addFlags(cmd)
	in.addUpstreamFlags(cmd)
	in.addChangedSinceFlag(cmd)
	output := addFormatFlag(cmd, formatKustomize)
	mirror := cmd.Flags().String("mirror", "", "with -o kustomize, the `HOST` of the mirror that images are to name")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := resolveSettings(cmd, &in.upstreams); err != nil {
			return err
		}
		if err := in.read(cmd, args, false); err != nil {
			return err
		}
		if err := in.requireImages(cmd, args); err != nil {
			return err
		}
		in.printWarnings(cmd, in.list.Warnings)
		ofCharts := in.printFailedCharts(cmd)
		ofImages := printImages(cmd, &in.list, output.chosen, *mirror)
		return in.outcome(cmd, cmp.Or(ofImages, ofCharts))
	}
	return cmd
}

func printImages(cmd *cobra.Command, list *imagelist.List, format, mirror string) (verdict error) {
	images := list.Images()
	var out strings.Builder
	for _, image := range images {
		if image.Invalid == "" {
			fmt.Fprintln(&out, image.Reference)
			continue
		}
		verdict = exitBroken
		for _, source := range image.Sources {
			cmd.PrintErrln(printable(fmt.Sprintf("%s: invalid-reference: %s", source.Place, image.Invalid)))
		}
	}
	if format == formatKustomize {
		renames, err := kustomization(images, mirror)
		if err != nil {
			return err
		}
		return cmp.Or(printText(cmd, renames), verdict)
	}
	if format == formatJSON {
		return cmp.Or(printJSON(cmd.OutOrStdout(), struct {
			Images   []imagelist.Image   `json:"images"`
			Warnings []imagelist.Warning `json:"warnings,omitempty"`
		}{images, list.Warnings}), verdict)
	}
	return cmp.Or(printText(cmd, out.String()), verdict)
}
