package render

import (
	"fmt"
	"path"

	"github.com/dustin/go-humanize/english"

	"github.com/larder/larder/warmers/imagelist"
)

// warningsOfUnseen counts the releases in one line. Overlays of one release count once.
func (p *reporter) warningsOfUnseen(unseen []unseenRelease) (warnings []imagelist.Warning) {
	counted := map[unseenRelease]bool{}
	count, fetchable := 0, 0
	for _, release := range unseen {
		inAnyNamespace := unseenRelease{at: release.at, name: path.Base(release.name)}
		if counted[inAnyNamespace] {
			continue
		}
		counted[inAnyNamespace] = true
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
