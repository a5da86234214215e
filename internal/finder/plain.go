package finder

import (
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/larder/larder/registry/oci"
)

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	comment  = regexp.MustCompile(`(^|\s)#.*`)
	bullet   = regexp.MustCompile(`^([-*•](\s+|$))+`)
	// structure is the start of a JSON value, or a YAML key. "[::1]/app" and "{{ x }}" are neither.
	structure = regexp.MustCompile(`^(\{([^{]|$)|\[([^:0-9a-fA-F]|$|[^\]]*,))|:(\s|$)`)
)

// entries yields the lines that say something, by number, without comments and bullets.
func entries(content string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(lineEnds.Replace(content)) {
			number++
			if strings.Contains(line, "#") {
				line = comment.ReplaceAllString(line, "")
			}
			// Files that were joined with cat have byte-order marks inside.
			line = strings.TrimFunc(line, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
			line = line[len(bullet.FindString(line)):]
			if line != "" && line != "---" && line != "..." && !yield(number, line) {
				return
			}
		}
	}
}

// shape counts the kinds of line among the first of an input.
type shape struct{ structured, plain, references int }

func shapeOf(content []byte) (s shape) {
	for _, line := range entries(string(content)) {
		if structure.MatchString(line) {
			s.structured++
		} else {
			s.plain++
			if qualified(Tidy(line)) {
				s.references++
			}
		}
		if s.structured+s.plain == 1000 {
			break
		}
	}
	return s
}

func (s shape) mostlyPlain() bool {
	return s.plain > s.structured || s.references > 0 && s.plain == s.structured
}

func (f *finder) plainList(content []byte) {
	for number, line := range entries(string(content)) {
		// kubectl's jsonpath prints references side by side. Mere words do not count as such.
		words := splitWords(line)
		isMereWord := func(w string) bool { return !qualified(Tidy(w)) }
		if len(words) == 0 || len(words) > 1 && slices.ContainsFunc(words, isMereWord) {
			words = []string{line}
		}
		for _, word := range words {
			f.add(word, Origin{Line: number})
		}
	}
}

func splitWords(line string) []string {
	return strings.FieldsFunc(line, func(r rune) bool { return unicode.IsSpace(r) || r == ',' || r == ';' })
}

// qualified reports whether text is a reference, and more than a word.
func qualified(text string) bool {
	if !strings.ContainsAny(text, "/:") {
		return false
	}
	_, err := oci.ParseReference(text)
	return err == nil
}
