package finder

import (
	"iter"
	"regexp"
	"strings"
	"unicode"

	"github.com/larder/larder/internal/patterns"
	"github.com/larder/larder/registry/oci"
)

var (
	// plainSpace evens out the line ends of each system, and the no-break spaces of text copied from a web page.
	plainSpace = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ")
	bullet     = regexp.MustCompile(`^([-*•](\s+|$))+`)
	// noise is a line that comes along with a pasted list: a Markdown fence, or a log line of a Kubernetes tool.
	noise = regexp.MustCompile("^(```[\\w-]*$|[IWEF]\\d{4} \\d\\d:\\d\\d:\\d\\d\\.\\d+ +\\d+ )")
)

// linesOf yields each line by number, whatever ends it.
func linesOf(content string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		if strings.ContainsAny(content, "\r\u00a0") {
			content = plainSpace.Replace(content)
		}
		number := 0
		for line := range strings.Lines(content) {
			number++
			if !yield(number, line) {
				return
			}
		}
	}
}

// entries yields the lines that say something, by number, without comments and bullets.
func entries(content string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for number, line := range linesOf(content) {
			if entry := entryOf(line); entry != "" && !yield(number, entry) {
				return
			}
		}
	}
}

// entryOf returns what a line says, if anything.
func entryOf(line string) string {
	// Files that were joined with cat have byte-order marks inside.
	line = strings.TrimFunc(cutComment(line), func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
	line = line[len(bullet.FindString(line)):]
	if line == "---" || line == "..." || noise.MatchString(line) {
		return ""
	}
	return line
}

func cutComment(line string) string {
	for i := range len(line) {
		startsWord := line[i] == '#' && (i == 0 || line[i-1] == ' ' || line[i-1] == '\t')
		if startsWord && !leadingPlaceholder.MatchString(line[i:]) {
			return line[:i]
		}
	}
	return line
}

func (f *finder) plainList(content string) {
	for number, line := range entries(content) {
		at := Origin{Line: number}
		if patterns.IsTagPattern(line) {
			f.addPattern(line, at)
		} else if !f.listedRow(line, at) {
			f.addSideBySide(line, at)
		}
		if f.err != nil {
			return
		}
	}
}

// addSideBySide adds one reference, or several as kubectl's jsonpath prints them. Mere words do not count as several.
func (f *finder) addSideBySide(text string, at Origin) {
	count, allQualified := 0, true
	for word := range wordsOf(text) {
		count++
		allQualified = allQualified && qualified(Tidy(word))
		if count > MaxMentions {
			break
		}
	}
	if count == 0 || count > 1 && !allQualified {
		f.add(text, at)
		return
	}
	for word := range wordsOf(text) {
		f.add(word, at)
	}
}

func wordsOf(line string) iter.Seq[string] {
	return strings.FieldsFuncSeq(line, func(r rune) bool { return unicode.IsSpace(r) || r == ',' || r == ';' })
}

// qualified reports whether text is a reference, and more than a word.
func qualified(text string) bool {
	if !strings.ContainsAny(text, "/:") {
		return false
	}
	_, err := oci.ParseReference(text)
	return err == nil
}

// versioned reports whether text is a reference with a tag or a digest, which tells it from a path.
func versioned(text string) bool {
	return strings.Contains(text[strings.LastIndexByte(text, '/')+1:], ":") && plausible(text, true) && !Unexpanded(text)
}
