package render

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

// reporter turns units into a list of images.
type reporter struct {
	*reader
	list    *imagelist.List
	before  pastImages
	summary Summary
	// replaced are the keys of the objects whose own images do not count.
	replaced map[string]bool
	warnings warningList
}

func (r *reader) report(units []*unit, before pastImages, list *imagelist.List) Summary {
	p := reporter{reader: r, list: list, before: before, replaced: replacedIn(units)}
	// The list warns of variables itself. Those warnings are taken from it, to be put with their groups.
	earlier := list.Warnings
	list.Warnings = nil
	var unseen []unseenRelease
	for _, u := range units {
		p.addUnit(u)
		unseen = append(unseen, u.unseen...)
		p.summary.Unreadable = errors.Join(p.summary.Unreadable, u.err)
	}
	list.Warnings = slices.Concat(earlier, p.warnings.folded(r.options.AllWarnings), p.warningsOfUnseen(unseen))
	return p.summary
}

func replacedIn(units []*unit) map[string]bool {
	replaced := map[string]bool{}
	for _, u := range units {
		for _, o := range u.replaces {
			replaced[o.key()] = true
		}
	}
	return replaced
}

// replacedLabels lists the objects of a unit whose images another unit knows better.
func (u *unit) replacedLabels(replaced map[string]bool) map[string]bool {
	labels := map[string]bool{}
	for _, o := range u.objects {
		labels[o.label] = labels[o.label] || replaced[o.key()]
	}
	return labels
}

func (p *reporter) placeOf(at place) imagelist.Place {
	return imagelist.Place{File: p.roots.show(at.file), Line: at.line}
}

func (p *reporter) addUnit(u *unit) {
	replaced := u.replacedLabels(p.replaced)
	// The unit's own warnings come first, since they explain the rest.
	if i := slices.IndexFunc(u.findings, func(f findings) bool { return f.file == u.home.file && !f.guessed }); i > 0 {
		u.findings[0], u.findings[i] = u.findings[i], u.findings[0]
	}
	for _, f := range u.findings {
		file := p.roots.show(f.file)
		for _, w := range f.warnings {
			if !replaced[w.Object] {
				p.warnings.add(u.group, imagelist.Warning{Place: imagelist.Place{File: file, Line: w.Line}, Message: w.Message})
			}
		}
		p.addMentions(f, file, replaced, u.group)
	}
	u.findings = nil // A large input's are much of the memory.
	for _, chart := range u.charts {
		p.addChart(chart)
	}
}

func (p *reporter) addMentions(f findings, file string, replaced map[string]bool, group string) {
	for _, m := range f.mentions {
		place := imagelist.Place{File: file, Line: m.Line}
		at := imagelist.Source{Place: place, Object: m.Object, Inferred: m.Inferred, NeverPulled: m.NeverPulled}
		switch {
		case replaced[m.Object]:
		case p.before.has(m.Text, f.guessed):
			p.summary.Unchanged++
		case m.Invalid != "":
			p.list.AddMalformed(m.Text, m.Invalid, at)
		default:
			p.list.Add(m.Text, at)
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
		p.summary.Unchanged++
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

// warningsOfUnseen counts the releases in one line. Overlays of one release count once.
func (p *reporter) warningsOfUnseen(unseen []unseenRelease) (warnings []imagelist.Warning) {
	counted := map[place]map[string]bool{}
	count, fetchable := 0, 0
	for _, release := range unseen {
		name := splitPath(release.name)
		if counted[release.at] == nil {
			counted[release.at] = map[string]bool{}
		}
		if counted[release.at][name[len(name)-1]] {
			continue
		}
		counted[release.at][name[len(name)-1]] = true
		count++
		if release.fetchable {
			fetchable++
		}
		if p.options.AllWarnings {
			message := "the images of " + release.name + " are unseen, except those that it spells out"
			warnings = append(warnings, imagelist.Warning{Place: p.placeOf(release.at), Message: message})
		}
	}
	if count == 0 {
		return nil
	}
	message := fmt.Sprintf("the images of %s from outside this repository are unseen, except those that values spell out",
		english.Plural(count, "release", ""))
	if fetchable > 0 {
		message += fmt.Sprintf("; --fetch-charts gets the charts of %d", fetchable)
	}
	return append(warnings, imagelist.Warning{Message: message})
}

// warningList has each warning once, with the chart or kustomization that it belongs to.
type warningList struct {
	warnings []imagelist.Warning
	groups   []string
	// seen only has the warnings of groups, since only overlays repeat them.
	seen map[imagelist.Warning]bool
}

func (l *warningList) add(group string, w imagelist.Warning) {
	if l.seen[w] {
		return
	}
	if l.seen == nil {
		l.seen = map[imagelist.Warning]bool{}
	}
	if group != "" {
		l.seen[w] = true
	}
	l.warnings = append(l.warnings, w)
	l.groups = append(l.groups, group)
}

// folded keeps the first warning of each group, with a count of the others.
func (l *warningList) folded(keepAll bool) (warnings []imagelist.Warning) {
	if keepAll {
		return l.warnings
	}
	left := map[string]int{}
	for _, group := range l.groups {
		left[group]++
	}
	for i, w := range l.warnings {
		group := l.groups[i]
		switch {
		case group == "":
		case left[group] == 0:
			continue
		case left[group] > 1:
			w.Message += fmt.Sprintf(" (and %d more here; -v lists them)", left[group]-1)
		}
		left[group] = 0
		warnings = append(warnings, w)
	}
	return warnings
}
