// Package yamldoc reads YAML and JSON in bounded memory, and explains what does not parse.
//
// The parser takes up to 1.5 KiB for each value, so a large input is never given to it whole.
// It is cut between documents, and a large document is cut between its entries.
package yamldoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
)

// MaxDepth is the limit on nesting.
const MaxDepth = 200

const (
	// maxWeight is the most that is parsed at once. See weightOf.
	maxWeight = 100_000
	// batchWeight is how much of many small things is parsed at once.
	batchWeight = 10_000
	// maxJSONValues bounds the time, since each value of a stream needs a parser of its own.
	maxJSONValues = 500_000
)

// Visitor is given the root of a document, whose lines are those of the whole input.
type Visitor func(root *yaml.Node) error

// Each visits the YAML documents of content, or its JSON values one after another as jq prints them.
// A large document is visited in several parts, each with the shape of the whole and some of its entries.
func Each(content []byte, visit Visitor) error {
	values, isJSON := countJSONValues(content)
	switch {
	case !isJSON:
		return explain(content, eachDocument(span{text: content}, visit))
	case values > maxJSONValues:
		return fmt.Errorf("it has more than the limit of %d JSON values one after another", maxJSONValues)
	}
	return eachJSONValue(span{text: content}, visit)
}

// All returns the documents of an input that is small enough to be held whole, such as a configuration file.
func All(content []byte) (roots []*yaml.Node, err error) {
	if IsLarge(content) {
		return nil, errTooLargeToHold
	}
	err = Each(content, func(root *yaml.Node) error {
		roots = append(roots, root)
		return nil
	})
	return roots, err
}

// IsLarge reports whether text may have too many values to be parsed at once.
func IsLarge(text []byte) bool { return weightOf(text) > maxWeight }

// weightOf estimates the values and comments in text by the marks that can separate them.
func weightOf(text []byte) (weight int) {
	for _, mark := range []string{"\n", ",", ":", "[", "{", "#", "- ", "? "} {
		weight += bytes.Count(text, []byte(mark))
	}
	// The parser also ends a line at these.
	weight += bytes.Count(text, []byte("\r")) - bytes.Count(text, []byte("\r\n"))
	for _, mark := range []string{"\u0085", "\u2028", "\u2029"} {
		weight += bytes.Count(text, []byte(mark))
	}
	return weight
}

// span is a stretch of the input.
type span struct {
	text []byte
	// line and column count what comes before it.
	line, column int
	json         bool
}

// after returns what follows the first n bytes.
func (s span) after(n int) span {
	skipped := s.text[:n]
	s.text = s.text[n:]
	s.line += bytes.Count(skipped, []byte("\n"))
	if last := bytes.LastIndexByte(skipped, '\n'); last >= 0 {
		s.column = n - last - 1
	} else {
		s.column += n
	}
	return s
}

// first returns the first n bytes.
func (s span) first(n int) span {
	s.text = s.text[:n]
	return s
}

func eachDocument(rest span, visit Visitor) error {
	for len(rest.text) > 0 {
		length, weight := 0, 0
		for length < len(rest.text) {
			next := documentLength(rest.text[length:])
			weight += weightOf(rest.text[length : length+next])
			if length > 0 && weight > batchWeight {
				break
			}
			length += next
		}
		if err := readValue(rest.first(length), 0, visit); err != nil {
			return err
		}
		rest = rest.after(length)
	}
	return nil
}

// documentLength finds the next "---" line, except one that a directive such as %YAML belongs to.
func documentLength(text []byte) (length int) {
	afterDirective := false
	for line := range bytes.Lines(text) {
		if length > 0 && !afterDirective && startsWithWord(line, "---") {
			break
		}
		afterDirective = line[0] == '%'
		length += len(line)
	}
	return length
}

func startsWithWord(text []byte, word string) bool {
	rest, found := bytes.CutPrefix(text, []byte(word))
	return found && (len(rest) == 0 || isSpace(rest[0]))
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

// countJSONValues also reports whether content is nothing but JSON objects and arrays.
func countJSONValues(content []byte) (count int, isJSON bool) {
	for content = bytes.TrimSpace(content); len(content) > 0; count++ {
		length := flowLength(content)
		if length < 0 || !json.Valid(content[:length]) {
			return count, false
		}
		content = bytes.TrimSpace(content[length:])
	}
	return count, true
}

func eachJSONValue(rest span, visit Visitor) error {
	rest.json = true
	for {
		rest = rest.after(len(rest.text) - len(bytes.TrimLeft(rest.text, " \t\r\n")))
		length := flowLength(rest.text)
		if length < 0 {
			return nil
		}
		if err := readValue(rest.first(length), 0, visit); err != nil {
			return err
		}
		rest = rest.after(length)
	}
}

// JSON may spell an emoji as two escapes that YAML refuses. No reference has one.
var surrogate = regexp.MustCompile(`\\u[dD][89a-fA-F][0-9a-fA-F]{2}`)

// parse visits the documents of a span, which it first puts between two texts.
func parse(before string, s span, after string, visit Visitor) error {
	text := s.text
	if s.json && bytes.Contains(text, []byte(`\u`)) {
		text = surrogate.ReplaceAllLiteral(text, []byte(`\ufffd`))
	}
	input := io.MultiReader(strings.NewReader(before), bytes.NewReader(text), strings.NewReader(after))
	limits := loaderlimits.New(loaderlimits.DepthValue(MaxDepth))
	loader, err := yaml.NewLoader(input, yaml.WithPlugin(limits))
	if err != nil {
		return err
	}
	for {
		var document yaml.Node
		err := loader.Load(&document)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return syntaxErrorOf(err, s.line)
		}
		for _, root := range document.Content {
			moveDown(root, s.line)
			if err := findNoBreakSpace(root, 0); err != nil {
				return err
			}
			if err := visit(root); err != nil {
				return err
			}
		}
	}
}

func moveDown(node *yaml.Node, lines int) {
	node.Line += lines
	for _, child := range node.Content {
		moveDown(child, lines)
	}
}
