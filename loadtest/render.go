package loadtest

import (
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
)

func seconds(s float64) string {
	d := time.Duration(s * float64(time.Second))
	if d == 0 {
		return "-"
	}
	return d.Round(time.Duration(math.Pow10(max(3, int(math.Log10(float64(d)))-2)))).String()
}

func (p Percentiles) String() string {
	return seconds(p.P50) + " / " + seconds(p.P95) + " / " + seconds(p.P99)
}

// Table has a column for each target, under a row of their names.
func (r Report) Table() (rows [][]string) {
	row := func(label string, cell func(Result) string) {
		cells := []string{label}
		shown := false
		for _, target := range r.Targets {
			cells = append(cells, cell(target))
			shown = shown || cell(target) != ""
		}
		if shown {
			rows = append(rows, cells)
		}
	}
	versus := func(pick func(Ratios) float64) func(Result) string {
		return func(t Result) string {
			if t.VersusFirst == nil {
				return ""
			}
			if pick(*t.VersusFirst) == 0 { // One of the two has no figure.
				return "-"
			}
			return fmt.Sprintf("%.2fx", pick(*t.VersusFirst))
		}
	}
	row("", func(t Result) string { return t.Name })
	row("pulls", func(t Result) string {
		return fmt.Sprintf("%d in %s, %d failed", t.Pulls, seconds(t.Seconds), t.Failed)
	})
	row("pulls a second", func(t Result) string { return fmt.Sprintf("%.1f", t.PullsPerSecond) })
	row("throughput", func(t Result) string { return humanize.IBytes(uint64(t.BytesPerSecond)) + "/s" })
	row("pull time p50 / p95 / p99", func(t Result) string { return t.Pull.String() })
	row("first byte p50 / p95 / p99", func(t Result) string { return t.FirstByte.String() })
	row("upstream bytes per byte needed", func(t Result) string {
		if t.Upstream == nil {
			return ""
		}
		return fmt.Sprintf("%.3f, in %d requests", t.Upstream.PerByteNeeded, t.Upstream.Requests)
	})
	row("pulls a second, relative to the first target", versus(func(v Ratios) float64 { return v.PullsPerSecond }))
	row("pull time p50, relative to the first target", versus(func(v Ratios) float64 { return v.PullP50 }))
	row("pull time p99, relative to the first target", versus(func(v Ratios) float64 { return v.PullP99 }))
	row("first byte p50, relative to the first target", versus(func(v Ratios) float64 { return v.FirstByteP50 }))
	return rows
}

// Notes are the errors, breaches and doubts that go under the table.
func (r Report) Notes() (notes []string) {
	if r.Interrupted {
		notes = append(notes, "The test was interrupted.")
	}
	for _, t := range r.Targets {
		for _, text := range []string{t.Problem, t.Caveat} {
			if text != "" {
				notes = append(notes, t.Name+": "+text)
			}
		}
		for _, e := range t.Errors {
			notes = append(notes, fmt.Sprintf("%s: %d x %s, such as: %s", t.Name, e.Count, e.Cause, e.Example))
		}
		for _, breach := range t.Breaches {
			notes = append(notes, fmt.Sprintf("%s misses a threshold: %s", t.Name, breach))
		}
		if t.Bottleneck != "" {
			notes = append(notes, fmt.Sprintf("%s may be faster than this: the load generator was a bottleneck, as %s",
				t.Name, t.Bottleneck))
		}
	}
	return notes
}
