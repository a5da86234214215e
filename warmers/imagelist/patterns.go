package imagelist

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/larder/larder/internal/finder"
	"github.com/larder/larder/internal/patterns"
)

// TagPattern stands for those of a repository's tags that fit a range of versions, a regular expression, or both.
type TagPattern = patterns.TagPattern

// Pattern is a well-formed pattern of tags, and every mention of it.
type Pattern struct {
	TagPattern
	Sources []Source `json:"sources,omitempty"`
}

// Patterns returns each pattern once, in order.
func (l *List) Patterns() (all []Pattern) {
	for _, key := range slices.Sorted(maps.Keys(l.patterns)) {
		pattern := *l.patterns[key]
		pattern.Sources = distinct(pattern.Sources)
		all = append(all, pattern)
	}
	return all
}

// IsEmpty reports whether the list has neither an image nor a pattern.
func (l *List) IsEmpty() bool { return len(l.images)+len(l.patterns) == 0 }

// AddPatternLine adds a pattern as a plain list spells it. A malformed one is kept as a malformed image.
func (l *List) AddPatternLine(line string, at Source) {
	pattern, err := patterns.ParseTagPattern(line)
	repository, _, _ := strings.Cut(line, " ")
	switch {
	case l.Ignore != nil && (l.Ignore(repository) || err == nil && l.Ignore(pattern.Repository)):
		l.Ignored++
	case err == nil:
		l.recordPattern(pattern, at)
	case finder.Unexpanded(repository) || finder.Unexpanded(pattern.Semver):
		l.warn(at.Place, fmt.Sprintf("%.200q has an unexpanded variable or placeholder, and was left out", line))
	default:
		l.AddMalformed(fmt.Sprintf("%.300s", line), err.Error(), at)
	}
}

// AddPatterns adds the entries of a field "patterns". The error names the first that is malformed.
func (l *List) AddPatterns(all []TagPattern) error {
	for i, pattern := range all {
		checked, err := pattern.Checked()
		if err != nil {
			return fmt.Errorf("entry %d of patterns: %w", i+1, err)
		}
		l.recordPattern(checked, Source{})
	}
	return nil
}

func (l *List) recordPattern(pattern TagPattern, at Source) {
	if l.patterns == nil {
		l.patterns = map[string]*Pattern{}
	}
	key := pattern.String()
	if l.patterns[key] == nil {
		l.patterns[key] = &Pattern{TagPattern: pattern}
	}
	if at != (Source{}) {
		l.patterns[key].Sources = append(l.patterns[key].Sources, at)
	}
}
