package finder

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/larder/larder/internal/yamldoc"
)

// maxTemplateSize bounds the copies that masking makes.
const maxTemplateSize = 4 << 20

// Masks stand for what YAML would misread.
const (
	maskedAction      = "$(template)"
	maskedPlaceholder = "$(###)"
)

var (
	// templateAction is one of Go's or Jinja's. A comment may have braces in it.
	templateAction = regexp.MustCompile(`(?s)\{\{-?\s*/\*.*?\*/\s*-?\}\}|\{\{.*?\}\}|\{%.*?%\}`)
	onlyActions    = regexp.MustCompile(`(?m)^(?:[ \t]*` + regexp.QuoteMeta(maskedAction) + `)+[ \t]*(\r?)$`)
	// controlAction is an action that makes whole lines. A file with one cannot be YAML that merely has a mistake.
	controlAction = regexp.MustCompile(
		`(?m)^[ \t]*(\{%|\{\{-?\s*(/\*|(if|range|with|define|include|template|toYaml|tpl)\b))`)
	literalImage = regexp.MustCompile(`^image:\s+(\S+)$`)

	leadingPlaceholder = regexp.MustCompile(`^###[A-Z][A-Z0-9_]*###`)
	// placeholderValue is a placeholder that YAML would take for a comment.
	placeholderValue = regexp.MustCompile(`((?i:image|tag|repository|registry): +|- +)###([A-Z][A-Z0-9_]*###)`)

	unmask = strings.NewReplacer(maskedAction, "{{...}}", maskedPlaceholder, "###").Replace
)

func hasTemplateActions(content []byte) bool {
	return len(content) <= maxTemplateSize && templateAction.Match(content)
}

// isYAMLTemplate tells a template with no key in it, such as one of a script, from a list.
func isYAMLTemplate(name string, content []byte) bool {
	return IsStructured(name) && len(content) <= maxTemplateSize && controlAction.Match(content)
}

func maskPlaceholders(content []byte) []byte {
	if len(content) > maxTemplateSize || !bytes.Contains(content, []byte(" ###")) {
		return content
	}
	return placeholderValue.ReplaceAll(content, []byte("${1}$"+maskedPlaceholder+"${2}"))
}

// maskActions makes YAML of most templates, with every line in its place.
func maskActions(content []byte) []byte {
	content = templateAction.ReplaceAllFunc(content, func(action []byte) []byte {
		return append([]byte(maskedAction), bytes.Repeat([]byte("\n"), bytes.Count(action, []byte("\n")))...)
	})
	return onlyActions.ReplaceAll(content, []byte("$1"))
}

// template finds the images that a template spells out, and warns once of the rest.
// If content is no template after all, it returns why it did not parse.
func (f *finder) template(content []byte, notYAML error) error {
	masked := maskActions(content)
	err := f.documents(masked)
	syntax, invalid := errors.AsType[*yamldoc.SyntaxError](err)
	switch {
	case invalid && syntax.HasKnownCause():
		return err
	case invalid && !controlAction.Match(content):
		return notYAML
	case invalid:
		f.imageLines(string(masked))
	case err != nil:
		return err
	}
	f.found.Warnings = nil
	if !f.warnOfTemplatedImages() {
		start := templateAction.FindIndex(content)[0]
		f.warnOfTemplate(Origin{Line: 1 + bytes.Count(content[:start], []byte("\n"))})
	}
	return f.err
}

// imageLines reads a template whose branches do not make one YAML document.
func (f *finder) imageLines(masked string) {
	f.found = Findings{}
	for number, line := range entries(masked) {
		if match := literalImage.FindStringSubmatch(line); match != nil {
			f.add(match[1], Origin{Line: number})
		}
	}
}

// isTemplated passes over the ${{ expressions }} of GitHub Actions, which are variables.
func isTemplated(m Mention) bool {
	return strings.Contains(m.Text, "{{") && !strings.Contains(m.Text, "${{")
}

// warnOfTemplatedImages replaces the images that need rendering by one warning, and reports whether there were any.
func (f *finder) warnOfTemplatedImages() bool {
	first := slices.IndexFunc(f.found.Mentions, isTemplated)
	if first < 0 {
		return false
	}
	f.warnOfTemplate(f.found.Mentions[first].Origin)
	f.found.Mentions = slices.DeleteFunc(f.found.Mentions, isTemplated)
	return true
}

func (f *finder) warnOfTemplate(at Origin) {
	f.warn(at, "it is a template, so only the images that it spells out were read")
}
