package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"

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
		collectGarbageEarly()
		if err := in.read(cmd, args, false); err != nil {
			return err
		}
		if err := in.requireImages(cmd, args); err != nil {
			return err
		}
		in.list.Warnings = append(in.list.Warnings, warningsOfPatterns(in.list.Patterns())...)
		in.printWarnings(cmd, in.list.Warnings)
		ofCharts := in.printFailedCharts(cmd)
		in.list.Warnings = append(in.list.Warnings, in.summary.Unreadable...)
		ofImages := printImages(cmd, &in.list, output.chosen, *mirror)
		return in.outcome(cmd, cmp.Or(ofImages, ofCharts))
	}
	return cmd
}

func printImages(cmd *cobra.Command, list *imagelist.List, format, mirror string) (verdict error) {
	images := list.Images()
	for _, image := range images {
		if image.Invalid == "" {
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
		return cmp.Or(printImagesAsJSON(cmd.OutOrStdout(), images, list.Warnings), verdict)
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	for _, image := range images {
		if image.Invalid == "" {
			_, _ = fmt.Fprintln(out, image.Reference) // Flush returns the first error.
		}
	}
	return cmp.Or(out.Flush(), verdict)
}

// printImagesAsJSON writes what printJSON would, but one item at a time, since the whole may be hundreds of megabytes.
func printImagesAsJSON(to io.Writer, images []imagelist.Image, warnings []imagelist.Warning) error {
	out := bufio.NewWriter(to)
	_, _ = out.WriteString("{\n  \"images\": ") // Flush returns the first error.
	writeArray(out, images)
	if len(warnings) > 0 {
		_, _ = out.WriteString(",\n  \"warnings\": ")
		writeArray(out, warnings)
	}
	_, _ = out.WriteString("\n}\n")
	return out.Flush()
}

// writeArray writes an array that is a field of the outermost object.
func writeArray[T any](out *bufio.Writer, items []T) {
	if len(items) == 0 {
		_, _ = out.WriteString("[]")
		return
	}
	var item bytes.Buffer
	encoder := json.NewEncoder(&item)
	encoder.SetIndent("    ", "  ")
	encoder.SetEscapeHTML(false)
	separator := "["
	for i := range items {
		item.Reset()
		_ = encoder.Encode(&items[i]) // Strings and numbers always encode.
		_, _ = fmt.Fprintf(out, "%s\n    %s", separator, bytes.TrimSpace(item.Bytes()))
		separator = ","
	}
	_, _ = out.WriteString("\n  ]")
}
