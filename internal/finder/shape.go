package finder

import (
	"regexp"
	"strings"

	"github.com/larder/larder/internal/patterns"
)

// sampledLines is how many lines tell the format of an input.
const sampledLines = 1000

var (
	// bracket is the start of a JSON value. "[::1]/app" and "{{ x }}" are not.
	bracket = regexp.MustCompile(`^(\{([^{%]|$)|\[([^:0-9a-fA-F]|$|[^\]]*,))`)
	yamlKey = regexp.MustCompile(`:(\s|$)`)
)

// shape counts the kinds of line among the first of an input.
type shape struct {
	// A structured line has a key or a bracket, and a plain one has neither.
	structured, plain int
	// references are the plain lines that have a tag or a digest.
	references int
	// words are the plain lines that could be a reference without either.
	words   int
	bullets int
	// nested is set if something stands inside a key or a bracket.
	nested bool
}

func shapeOf(content []byte) (s shape) {
	var above struct {
		isKey, isOpen bool
		column        int
	}
	for _, line := range linesOf(string(content)) {
		entry := entryOf(line)
		if entry == "" {
			continue
		}
		unindented := strings.TrimLeft(line, " \t\ufeff")
		column := len(line) - len(unindented)
		isBullet := bullet.MatchString(unindented)
		isBracket := bracket.MatchString(entry)
		isKey := !isBracket && yamlKey.MatchString(entry)

		if isBracket || above.isKey && column > above.column || above.isOpen && isBullet {
			s.nested = true
		}
		if isBullet {
			s.bullets++
		}
		s.count(entry, isBracket || isKey)
		above.isKey, above.column = isKey, column
		above.isOpen = isKey && !isBullet && strings.HasSuffix(entry, ":")
		if s.lines() == sampledLines {
			break
		}
	}
	return s
}

func (s *shape) count(entry string, isStructured bool) {
	if isStructured {
		s.structured++
		return
	}
	s.plain++
	if versioned(Tidy(entry)) || patterns.IsTagPattern(entry) {
		s.references++
	} else if qualified(Tidy(entry) + ":latest") {
		s.words++
	}
}

func (s shape) lines() int { return s.structured + s.plain }

// isList tells a plain list from YAML or JSON, before either is parsed.
// A slip such as "nginx: 1.25" does not make YAML of a list.
func (s shape) isList(fileName string) bool {
	if s.structured == 0 {
		return true
	}
	mostlyPlain := s.plain > s.structured || s.references > 0 && s.plain == s.structured
	return mostlyPlain && !s.nested && (!IsStructured(fileName) || s.bullets == s.lines())
}
