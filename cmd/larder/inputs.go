package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/ryanuber/go-glob"
	"github.com/spf13/cobra"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
)

const stdinName = "stdin"

// inputs turns a command's arguments into a list of images.
type inputs struct {
	list   imagelist.List
	ignore []string
}

func (in *inputs) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&in.list.DeclaredOnly, "declared-only", false,
		"leave out images that are only inferred, as from variables and arguments")
	cmd.Flags().StringSliceVar(&in.ignore, "ignore", nil,
		"leave out references that match `PATTERN`, where * is anything (repeatable)")
}

// pathLike keeps a mistyped file name from being looked up on Docker Hub.
var pathLike = regexp.MustCompile(`(?i)^[./~]|/$|\\|^[^:@]*\.(ya?ml|json|txt|list)$`)

// read takes files, folders, "-" and, if allowed, references.
func (in *inputs) read(cmd *cobra.Command, args []string, allowReferences bool) (err error) {
	in.list.Ignore = func(reference string) bool {
		return slices.ContainsFunc(in.ignore, func(pattern string) bool {
			spelledOut, err := oci.ParseReference(pattern)
			return glob.Glob(pattern, reference) || err == nil && spelledOut.String() == reference
		})
	}
	for _, arg := range args {
		_, missing := os.Lstat(arg)
		switch {
		case arg == "-":
			err = errors.Join(err, in.list.Read(stdinName, cmd.InOrStdin()))
		case missing != nil && allowReferences && !pathLike.MatchString(arg):
			in.list.Add(arg, imagelist.Source{})
		default:
			err = errors.Join(err, in.list.ReadPath(arg))
		}
	}
	return err
}

// requireImages fails if nothing was found, unless that is because of --ignore.
func (in *inputs) requireImages(cmd *cobra.Command, args []string) error {
	if in.list.Len() > 0 {
		return nil
	}
	if in.list.Ignored > 0 {
		cmd.PrintErrln("warning: --ignore left out every image")
		return nil
	}
	printWarnings(cmd, in.list.Warnings)
	return fmt.Errorf("no images found in %s", strings.Join(args, ", "))
}

func printWarnings(cmd *cobra.Command, warnings []imagelist.Warning) {
	for _, w := range warnings {
		cmd.PrintErrln("warning:", printable(w.String()))
	}
}
