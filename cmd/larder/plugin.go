package main

import (
	"strings"

	"github.com/spf13/cobra"
)

// pluginFile is the name under which kubectl finds this program on the PATH.
const pluginFile = "kubectl-larder"

// presentAsPlugin makes help and usage say kubectl larder.
func presentAsPlugin(root *cobra.Command) {
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl larder"}
	prefixExamples(root)
}

func prefixExamples(cmd *cobra.Command) {
	cmd.Example = strings.ReplaceAll(cmd.Example, " larder ", " kubectl larder ")
	for _, sub := range cmd.Commands() {
		prefixExamples(sub)
	}
}

func runsAsPlugin(cmd *cobra.Command) bool {
	return cmd.Root().Annotations[cobra.CommandDisplayNameAnnotation] != ""
}
