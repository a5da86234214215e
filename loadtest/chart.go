package loadtest

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	g "maragu.dev/gomponents"
	"maragu.dev/gomponents/html"
)

// A chart is drawn in a box of this size, with its axes around it. It is small, so that its text can be read on a phone.
const plotWidth, plotHeight = 280, 150

// chart is one figure of each target, over time.
type chart struct {
	title, axis string
	// value returns false for an interval that has no such figure.
	value  func(Interval) (float64, bool)
	format func(float64) string
}

func formatNumber(v float64) string { return humanize.FtoaWithDigits(v, 1) }

var charts = []chart{
	{
		title:  "Completed pulls",
		axis:   "Pulls a second",
		value:  func(i Interval) (float64, bool) { return i.PullsPerSecond, true },
		format: formatNumber,
	},
	{
		title:  "Throughput",
		axis:   "Bytes a second",
		value:  func(i Interval) (float64, bool) { return i.BytesPerSecond, true },
		format: func(v float64) string { return humanize.IBytes(uint64(v)) },
	},
	{
		title:  "Pull time, 95th percentile",
		axis:   "Time of a pull",
		value:  func(i Interval) (float64, bool) { return i.P95, i.P95 > 0 },
		format: seconds,
	},
	{
		title:  "Failed pulls",
		axis:   "Failures in each interval",
		value:  func(i Interval) (float64, bool) { return float64(i.Failed), true },
		format: formatNumber,
	},
}

// scale is the largest value and the latest time of a chart.
type scale struct{ top, end float64 }

func (c chart) scaleOf(targets []Result) (s scale) {
	for _, t := range targets {
		for _, interval := range t.Timeline {
			value, _ := c.value(interval)
			s.top = max(s.top, value)
			s.end = max(s.end, interval.End)
		}
	}
	if s.top == 0 {
		s.top = 2
	}
	return s
}

// line is an SVG path of steps. It leaves a gap for each interval with no figure.
func (c chart) line(timeline []Interval, s scale) string {
	var path strings.Builder
	var start float64
	command := "M"
	for _, interval := range timeline {
		if value, known := c.value(interval); known {
			y := plotHeight * (1 - value/s.top)
			fmt.Fprintf(&path, "%s%.1f %.1fH%.1f", command, plotWidth*start/s.end, y, plotWidth*interval.End/s.end)
			command = "L"
		} else {
			command = "M"
		}
		start = interval.End
	}
	return path.String()
}

// colour gives the target at an index one of the style sheet's colours.
func colour(index int) string { return fmt.Sprint("c", index%6) }

func label(x, y int, anchor, text string, more ...g.Node) g.Node {
	return g.El("text", g.Attr("x", fmt.Sprint(x)), g.Attr("y", fmt.Sprint(y)), g.Attr("text-anchor", anchor),
		g.Group(more), g.Text(text))
}

func (c chart) axes(s scale) g.Node {
	const left, below = -6, plotHeight + 17
	grid := fmt.Sprintf("M0 0H%[1]dM0 %[2]dH%[1]dM0 0V%[3]dH%[1]d", plotWidth, plotHeight/2, plotHeight)
	return g.Group{
		g.El("path", html.Class("grid"), g.Attr("d", grid)),
		label(left, 4, "end", c.format(s.top)),
		label(left, plotHeight/2+4, "end", c.format(s.top/2)),
		label(left, plotHeight+4, "end", "0"),
		label(-plotHeight/2, -70, "middle", c.axis, g.Attr("transform", "rotate(-90)")),
		label(0, below, "middle", "0"),
		label(plotWidth/2, below, "middle", seconds(s.end/2)),
		label(plotWidth, below, "end", seconds(s.end)),
		label(plotWidth/2, below+18, "middle", "Time since the target's first pull"),
	}
}

func (c chart) draw(targets []Result) g.Node {
	s := c.scaleOf(targets)
	var lines g.Group
	for i, t := range targets {
		lines = append(lines, g.El("path", html.Class("line "+colour(i)), g.Attr("d", c.line(t.Timeline, s))))
	}
	box := fmt.Sprintf("-84 -12 %d %d", plotWidth+90, plotHeight+54)
	return html.Section(
		html.H3(g.Text(c.title)),
		html.SVG(g.Attr("viewBox", box), html.Role("img"), html.Aria("label", c.title+", over time"), c.axes(s), lines),
	)
}
