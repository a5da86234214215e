package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/imagelist"
)

const shownTags = 10

// warningsOfPatterns is for larder images, which asks no registry.
func warningsOfPatterns(patterns []imagelist.Pattern) (warnings []imagelist.Warning) {
	for _, pattern := range patterns {
		message := fmt.Sprintf("%s was left out, because only its registry knows which tags are meant; "+
			"larder check and larder warm ask it", pattern)
		for _, source := range pattern.Sources {
			warnings = append(warnings, imagelist.Warning{Place: source.Place, Message: message})
		}
	}
	return warnings
}

// describePatterns shows what each pattern of some lists has matched.
func describePatterns(lists ...warmers.Status) string {
	rows := [][]string{{"LIST", "PATTERN", "VERDICT", "TAGS"}}
	for _, list := range lists {
		for _, p := range list.Patterns {
			rows = append(rows, []string{fullName(list.Key), p.String(), cmp.Or(string(p.Verdict), "-"), describeTags(p)})
		}
	}
	return section(rows)
}

func describeTags(p warmers.PatternStatus) string {
	text := strings.Join(p.Tags[:min(len(p.Tags), shownTags)], " ")
	if more := len(p.Tags) - shownTags; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	if p.Detail != "" {
		text = strings.TrimSpace(text + " (" + p.Detail + ")")
	}
	return cmp.Or(text, "-")
}
