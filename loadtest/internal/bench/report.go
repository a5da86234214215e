package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
)

// figure is one line of a row's table.
type figure[T any] struct {
	name   string
	format string
	// of works the figure out from a measurement, and the baseline's of the same round.
	of func(own, baseline T) float64
	// Larder's target, if there is one.
	atMost, atLeast float64
}

// report prints a row's table. baseline is the kind of server that ratios refer to.
func report[T any](title string, all results[T], baseline kind, figures ...figure[T]) error {
	kinds := slices.DeleteFunc([]kind{direct, nginx, distribution, larder}, func(k kind) bool { return all[k] == nil })
	fmt.Printf("\n%s\n", title)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)

	lines := [][]string{{""}}
	for _, k := range kinds {
		lines[0] = append(lines[0], string(k))
	}
	for _, f := range figures {
		line := []string{f.name}
		for _, k := range kinds {
			line = append(line, f.describe(f.values(all[k], all[baseline])))
		}
		lines = append(lines, append(line, f.verdict(f.values(all[larder], all[baseline]))))
	}

	for _, line := range lines {
		if _, err := fmt.Fprintf(table, "  %s\t\n", strings.Join(line, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

// values gives the figure for each round, in ascending order.
func (f figure[T]) values(own, baseline []T) (values []float64) {
	for round := range own {
		values = append(values, f.of(own[round], baseline[round]))
	}
	slices.Sort(values)
	return values
}

func median(sorted []float64) float64 { return sorted[len(sorted)/2] }

func (f figure[T]) describe(values []float64) string {
	lowest := fmt.Sprintf(f.format, values[0])
	highest := fmt.Sprintf(f.format, values[len(values)-1])
	if lowest == highest {
		return lowest
	}
	return fmt.Sprintf(f.format+" (%s to %s)", median(values), lowest, highest)
}

func (f figure[T]) verdict(values []float64) string {
	target := fmt.Sprintf(f.format, f.atMost+f.atLeast)
	switch {
	case f.atMost == 0 && f.atLeast == 0:
		return ""
	case f.atMost != 0 && median(values) > f.atMost, median(values) < f.atLeast:
		return "FALLS SHORT OF " + target
	}
	return "meets " + target
}
