package render

import (
	"slices"

	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

// reporter turns units into a list of images.
type reporter struct {
	*reader
	list     *imagelist.List
	before   pastImages
	summary  Summary
	warnings warningList
}

func (r *reader) report(units []*unit, before pastImages, list *imagelist.List) Summary {
	p := reporter{reader: r, list: list, before: before}
	// The list warns of variables itself. Those warnings are taken from it, to be put with their groups.
	earlier := list.Warnings
	list.Warnings = nil
	var unseen []unseenRelease
	for _, u := range units {
		p.addUnit(u)
		unseen = append(unseen, u.unseen...)
		if u.err != nil {
			unreadable := imagelist.Warning{Place: p.placeOf(u.home), Message: u.err.Error()}
			p.summary.Unreadable = append(p.summary.Unreadable, unreadable)
		}
	}
	list.Warnings = slices.Concat(earlier, p.warnings.folded(r.options.AllWarnings), p.warningsOfUnseen(unseen))
	return p.summary
}

func (p *reporter) placeOf(at place) imagelist.Place {
	return imagelist.Place{File: p.roots.show(at.file), Line: at.line}
}

func (p *reporter) addUnit(u *unit) {
	for _, w := range u.warnings {
		p.warnings.add(u.group, imagelist.Warning{Place: p.placeOf(w.at), Message: w.message})
	}
	for _, f := range u.findings {
		file := p.roots.show(f.file)
		for _, w := range f.warnings {
			at := imagelist.Place{File: file, Line: w.Line}
			p.warnings.add(u.group, imagelist.Warning{Place: at, Message: w.Message})
		}
		p.addMentions(f, file, u.group)
	}
	u.findings = nil // A large input's are much of the memory.
	for _, chart := range u.failedCharts {
		p.addChart(chart)
	}
}

func (p *reporter) addMentions(f findings, file, group string) {
	for _, m := range f.mentions {
		place := imagelist.Place{File: file, Line: m.Line}
		at := imagelist.Source{Place: place, Object: m.Object, Inferred: m.Inferred, NeverPulled: m.NeverPulled}
		if !p.before.has(m.Text, f.guessed) {
			p.list.AddMention(m, at)
		}
	}
	for _, w := range p.list.Warnings {
		p.warnings.add(group, w)
	}
	p.list.Warnings = nil
}

func (p *reporter) addChart(chart failedChart) {
	name := chart.Chart.String()
	switch {
	case p.list.Ignore != nil && p.list.Ignore(name):
		p.list.Ignored++
		return
	case p.before.has(name, false):
		return
	}
	i := slices.IndexFunc(p.summary.Charts, func(r preflight.Result) bool { return r.Reference == name })
	if i < 0 {
		i = len(p.summary.Charts)
		result := preflight.Result{Reference: name, Verdict: chart.Failure.Verdict, Detail: chart.Failure.Detail}
		p.summary.Charts = append(p.summary.Charts, result)
	}
	result := &p.summary.Charts[i]
	if source := (imagelist.Source{Place: p.placeOf(chart.at)}); !slices.Contains(result.Sources, source) {
		result.Sources = append(result.Sources, source)
	}
}
