package main

import (
	"regexp"

	"github.com/spf13/cobra"

	"github.com/larder/larder/warmers/imagelist"
)

// shownWarnings is how many warnings of one kind are printed without -v.
const shownWarnings = 3

// particulars are what two warnings of one kind differ in: quoted text, paths, names of objects and numbers.
var particulars = regexp.MustCompile(`"[^"]*"|\S*/\S*|\d+| \(and .*`)

// printWarnings sums up those that repeat.
func (in *inputs) printWarnings(cmd *cobra.Command, warnings []imagelist.Warning) {
	var kinds []string
	byKind := map[string][]imagelist.Warning{}
	for _, w := range warnings {
		kind := ""
		if !in.options.AllWarnings {
			kind = particulars.ReplaceAllString(w.Message, "")
		}
		if byKind[kind] == nil {
			kinds = append(kinds, kind)
		}
		byKind[kind] = append(byKind[kind], w)
	}
	for _, kind := range kinds {
		all := byKind[kind]
		shown := all
		if !in.options.AllWarnings && len(all) > shownWarnings+1 {
			shown = all[:shownWarnings]
		}
		for _, w := range shown {
			cmd.PrintErrln("warning:", printable(w.String()))
		}
		if more := len(all) - len(shown); more > 0 {
			cmd.PrintErrf("warning: %d more like that; -v lists them\n", more)
		}
	}
}
