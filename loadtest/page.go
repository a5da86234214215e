package loadtest

import (
	_ "embed"
	"io"

	g "maragu.dev/gomponents"
	"maragu.dev/gomponents/html"
)

// The page is not made by html/template. A template may call any method by its name,
// so the linker would keep every exported method of every library in the binary.

//go:embed page.css
var pageStyle string

func (r Report) legend() g.Node {
	var names g.Group
	for i, t := range r.Targets {
		square := html.Span(html.Class(colour(i)), g.Text("\u25a0 "))
		names = append(names, html.B(square, g.Text(t.Name)), g.Text(" \u00a0 "))
	}
	const howToRead = "A target's rounds follow one another, and a pull counts when it ends. " +
		"A gap in the pull time means that no pull succeeded then."
	return html.P(names, html.Br(), g.Text(howToRead))
}

func tableRow(cells []string) g.Node {
	return html.Tr(
		html.Th(g.Attr("scope", "row"), g.Text(cells[0])),
		g.Map(cells[1:], func(cell string) g.Node { return html.Td(g.Text(cell)) }),
	)
}

func settingRow(s Setting) g.Node { return g.Group{html.Dt(g.Text(s.Name)), html.Dd(g.Text(s.Value))} }

// WriteHTML writes the report as one page that needs nothing else.
func (r Report) WriteHTML(w io.Writer) error {
	head := html.Head(
		html.Meta(html.Charset("utf-8")),
		html.Meta(html.Name("viewport"), html.Content("width=device-width, initial-scale=1")),
		html.TitleEl(g.Textf("Larder load test: %s", r.Scenario)),
		html.StyleEl(g.Raw(pageStyle)),
	)
	ended := Setting{"Ended", r.Ended.UTC().Format("2 January 2006, 15:04 UTC")}
	body := html.Body(
		html.H1(g.Textf("Load test: %s, %s", r.Scenario, r.Load)),
		html.P(html.ID("summary"), g.Text(r.Summary())),
		html.H2(g.Text("Settings")),
		html.Dl(g.Map(r.Settings, settingRow), settingRow(ended)),
		html.H2(g.Text("Results")),
		html.Table(g.Map(r.Table(), tableRow)),
		html.Ul(g.Map(r.Notes(), func(note string) g.Node { return html.Li(g.Text(note)) })),
		html.H2(g.Text("Over time")),
		r.legend(),
		html.Div(html.Class("charts"), g.Map(charts, func(c chart) g.Node { return c.draw(r.Targets) })),
	)
	return html.Doctype(html.HTML(html.Lang("en"), head, body)).Render(w)
}
