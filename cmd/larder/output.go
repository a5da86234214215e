package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
)

const (
	formatText = "text"
	formatJSON = "json"
)

// format is the value of -o.
type format struct {
	chosen  string
	choices []string
}

// addFormatFlag declares -o, which takes text, json or one of more.
func addFormatFlag(cmd *cobra.Command, more ...string) *format {
	f := &format{chosen: formatText, choices: append([]string{formatText, formatJSON}, more...)}
	cmd.Flags().VarP(f, "output", "o", "one of "+strings.Join(f.choices, ", "))
	choices := cobra.FixedCompletions(f.choices, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("output", choices) // The flag exists.
	return f
}

func (f *format) String() string { return f.chosen }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if !slices.Contains(f.choices, value) {
		return fmt.Errorf("choose one of %s", strings.Join(f.choices, ", "))
	}
	f.chosen = value
	return nil
}

func printJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func printText(cmd *cobra.Command, text string) error {
	_, err := io.WriteString(cmd.OutOrStdout(), text)
	return err
}

// printable keeps text from a file or a registry from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// printResult prints value as JSON if that was asked for, and otherwise text.
func printResult[T any](cmd *cobra.Command, output *format, value T, text string) error {
	if output.chosen == formatJSON {
		return printJSON(cmd.OutOrStdout(), value)
	}
	return printText(cmd, text)
}

func table(rows [][]string) string {
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = printable(cell)
		}
		_, _ = fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // A Builder takes everything.
	return out.String()
}

// section is a table after an empty line, or nothing if it has only its heading.
func section(rows [][]string) string {
	if len(rows) == 1 {
		return ""
	}
	return "\n" + table(rows)
}

func bytesText(n int64) string { return humanize.IBytes(uint64(n)) }

func sizeText(n int64) string {
	if n == 0 {
		return "-"
	}
	return bytesText(n)
}

func timeText(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return humanize.Time(t)
}
