package finder

import (
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/larder/larder/internal/patterns"
)

func (f *finder) addPattern(text string, at Origin) {
	f.record(Mention{Origin: at, Text: text, IsPattern: true})
}

// hasPatterns tells Larder's own "patterns" from another tool's key of that name.
func (f *finder) hasPatterns(m fields, s scope) bool {
	return slices.ContainsFunc(itemsOf(m.node("patterns")), func(item *yaml.Node) bool {
		entry := f.fields(item, s)
		return entry.has("repository") && entry.has("semver", "regex", "newest")
	})
}

// patterns reads the entries under that key, as a WarmList and the API's request have them.
func (f *finder) patterns(m fields, s scope) {
	for _, item := range f.items(m.node("patterns"), s) {
		at := originOf(item, s)
		if line := textOf(item); line != "" {
			f.addPattern(line, at)
			continue
		}
		var pattern patterns.TagPattern
		var fault error
		for _, x := range f.fields(item, s) {
			if err := pattern.Set(x.key, textOf(x.value)); err != nil && fault == nil {
				fault, at = err, originOf(x.value, s)
			}
		}
		mention := Mention{Origin: at, Text: pattern.String(), IsPattern: true}
		if fault != nil {
			mention.Invalid = fault.Error()
		}
		f.record(mention)
	}
}
