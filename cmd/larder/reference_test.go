package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/setting"
)

var updateReference = flag.Bool("update-reference", false, "write the reference of flags, in place of checking it")

const (
	referenceFile    = projectRoot + "docs/flags.md"
	referenceOpening = `# Commands and flags

<!-- make reference writes this page from the code. -->

This is the text of each command's ` + "`--help`" + `. A flag can also be given as a variable, or as a key in the file that
` + "`--config`" + ` names: see [Configuration](configuration.md).
In the Helm chart, the server's flags are keys of the value ` + "`config`" + `, except where a chart value is named below.
`
)

func TestReferenceOfFlagsIsCurrent(t *testing.T) {
	reference := referenceOpening + newReference().describeAll(newRoot())
	if *updateReference {
		require.NoError(t, os.WriteFile(referenceFile, []byte(reference), 0o644))
	}
	require.Equal(t, reference, readFile(t, referenceFile), "run make reference")
}

// reference describes each flag once. Later commands that share it refer to the first.
type reference struct{ firstCommand map[string]string }

func newReference() reference { return reference{firstCommand: map[string]string{}} }

func (r reference) describeAll(cmd *cobra.Command) string {
	if !cmd.HasSubCommands() {
		return r.describe(cmd)
	}
	var all strings.Builder
	for _, sub := range cmd.Commands() {
		if sub.Name() != "completion" {
			all.WriteString(r.describeAll(sub))
		}
	}
	return all.String()
}

func (r reference) describe(cmd *cobra.Command) string {
	var out strings.Builder
	description := strings.TrimSuffix(cmd.Short, ".") + "."
	if cmd.Long != "" {
		description = cmd.Long
	}
	fmt.Fprintf(&out, "\n## %s\n\n```\n%s\n```\n\n%s\n", cmd.CommandPath(), cmd.UseLine(), description)
	if cmd.Example != "" {
		fmt.Fprintf(&out, "\n```sh\n%s\n```\n", strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n  ", "\n"))
	}

	rows, shared := r.flagsOf(cmd)
	if len(rows) > 0 {
		fmt.Fprintf(&out, "\n| Flag | Default | Meaning |\n|---|---|---|\n%s", strings.Join(rows, ""))
	}
	if len(shared) > 0 {
		fmt.Fprintf(&out, "\nIt also takes these, as described above: %s.\n", strings.Join(shared, ", "))
	}
	return out.String()
}

func (r reference) flagsOf(cmd *cobra.Command) (rows, shared []string) {
	cmd.LocalNonPersistentFlags().VisitAll(func(f *pflag.Flag) {
		key := f.Name + " " + f.Usage + " " + f.DefValue
		if first, seen := r.firstCommand[key]; seen {
			shared = append(shared, fmt.Sprintf("[`--%s`](#%s)", f.Name, strings.ReplaceAll(first, " ", "-")))
			return
		}
		r.firstCommand[key] = cmd.CommandPath()
		rows = append(rows, flagRow(cmd, f))
	})
	return rows, shared
}

func flagRow(cmd *cobra.Command, f *pflag.Flag) string {
	argument, meaning := pflag.UnquoteUsage(f)
	name := "`" + strings.TrimSpace("--"+f.Name+" "+argument) + "`"
	if f.Shorthand != "" {
		name += ", `-" + f.Shorthand + "`"
	}
	meaning = strings.ReplaceAll(meaning, "*", `\*`)
	isInChart := cmd.Name() == "serve" || cmd.Name() == "node-agent"
	if value := setting.ChartValue(f.Name); isInChart && !strings.HasPrefix(value, "config.") {
		meaning += ". Chart value: `" + value + "`"
	}

	var byDefault string
	if !slices.Contains([]string{"", "[]", "false", "0", "0s", "0B"}, f.DefValue) {
		byDefault = "`" + strings.Trim(f.DefValue, "[]") + "`"
	}
	return fmt.Sprintf("| %s | %s | %s |\n", name, byDefault, meaning)
}
