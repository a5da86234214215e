package loadtest

import (
	_ "embed"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	g "maragu.dev/gomponents"
	"maragu.dev/gomponents/html"
)

// The page is not made by html/template. A template may call any method by its name,
// so the linker would keep every exported method of every library in the binary.

//go:embed page.css
var pageStyle string

// chart is drawn in a box of plotWidth by plotHeight.
type chart struct {
	Title, Top, Middle, End string
	Lines                   []string // each target's points
}

const plotWidth, plotHeight = 400, 160

func (r Report) chart(title string, value func(Interval) float64, label func(float64) string) chart {
	var top, end float64
	for _, t := range r.Targets {
		for _, interval := range t.Timeline {
			top = max(top, value(interval))
			end = max(end, interval.End)
		}
	}
	if top == 0 {
		top = 2
	}
	c := chart{Title: title, Top: label(top), Middle: label(top / 2), End: seconds(end)}
	for _, t := range r.Targets {
		var points strings.Builder
		var from float64
		for _, interval := range t.Timeline {
			y := plotHeight * (1 - value(interval)/top)
			fmt.Fprintf(&points, "%.1f,%.1f %.1f,%.1f ", plotWidth*from/end, y, plotWidth*interval.End/end, y)
			from = interval.End
		}
		c.Lines = append(c.Lines, points.String())
	}
	return c
}

// colour gives the target at an index one of the style sheet's colours.
func colour(index int) g.Node { return html.Class(fmt.Sprint("c", index%6)) }

func (c chart) section() g.Node {
	label := func(x, y, text string) g.Node { return g.El("text", g.Attr("x", x), g.Attr("y", y), g.Text(text)) }
	var lines g.Group
	for i, points := range c.Lines {
		lines = append(lines, g.El("polyline", colour(i), g.Attr("points", points)))
	}
	return html.Section(
		html.H2(g.Text(c.Title)),
		html.SVG(g.Attr("viewBox", "-75 -12 490 196"), html.Role("img"), html.Aria("label", c.Title+", over time"),
			g.El("path", g.Attr("d", "M0 0H400M0 80H400M0 0V160H400")),
			g.El("g", g.Attr("text-anchor", "end"),
				label("-6", "4", c.Top),
				label("-6", "84", c.Middle),
				label("-6", "164", "0"),
				label("400", "177", c.End),
			),
			lines,
		),
	)
}

func (r Report) charts() []chart {
	number := func(v float64) string { return humanize.FtoaWithDigits(v, 1) }
	throughput := func(v float64) string { return humanize.IBytes(uint64(v)) + "/s" }
	return []chart{
		r.chart("Pulls a second", func(i Interval) float64 { return i.PullsPerSecond }, number),
		r.chart("Throughput", func(i Interval) float64 { return i.BytesPerSecond }, throughput),
		r.chart("p95 of a whole pull", func(i Interval) float64 { return i.P95 }, seconds),
		r.chart("Failed pulls", func(i Interval) float64 { return float64(i.Failed) }, number),
	}
}

func (r Report) legend() g.Node {
	var names g.Group
	for i, t := range r.Targets {
		names = append(names, html.B(colour(i), g.Text("\u25a0 "+t.Name)), g.Text(" \u00a0 "))
	}
	return html.P(names, html.Br(), g.Text("Each target's rounds stand end to end. A pull counts when it ends."))
}

func tableRow(cells []string) g.Node {
	return html.Tr(g.Map(cells, func(cell string) g.Node { return html.Td(g.Text(cell)) }))
}

// WriteHTML writes the report as one page that needs nothing else.
func (r Report) WriteHTML(w io.Writer) error {
	head := html.Head(
		html.Meta(html.Charset("utf-8")),
		html.Meta(html.Name("viewport"), html.Content("width=device-width, initial-scale=1")),
		html.TitleEl(g.Textf("Larder load test: %s", r.Scenario)),
		html.StyleEl(g.Raw(pageStyle)),
	)
	body := html.Body(
		html.H1(g.Textf("Load test: %s, %s", r.Scenario, r.Load)),
		html.P(g.Text(r.Ended.UTC().Format("2 January 2006, 15:04 UTC"))),
		html.Table(g.Map(r.Table(), tableRow)),
		html.Ul(g.Map(r.Notes(), func(note string) g.Node { return html.Li(g.Text(note)) })),
		r.legend(),
		html.Div(html.Class("charts"), g.Map(r.charts(), chart.section)),
	)
	return html.Doctype(html.HTML(html.Lang("en"), head, body)).Render(w)
}
