package yamldoc

import (
	"bytes"
	"iter"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	// maxSplitDepth bounds the time that splitting takes, since each level scans the text again.
	maxSplitDepth = 16
	// maxIdentityWeight bounds what every part repeats.
	maxIdentityWeight = 1000
	// maxKeyLength is YAML's own limit.
	maxKeyLength = 1024
)

// identifyingKeys say how the rest of a Kubernetes object or of Helm values is to be read. Every part repeats them.
var identifyingKeys = []string{"apiVersion", "kind", "metadata", "global"}

// readValue visits a value whole if it is small, and otherwise in parts.
func readValue(s span, depth int, visit Visitor) error {
	if !IsLarge(s.text) {
		return parse(s.indentation(), s, "", visit)
	}
	s = s.after(preambleLength(s.text))
	switch {
	case len(s.text) == 0:
		return nil
	case strings.IndexByte(`|>"'`, s.text[0]) >= 0 && !startsWithKey(s):
		// A string this large is passed on as it is written. It is too large to be searched anyway.
		return visit(&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: string(s.text), Line: s.line + 1})
	}
	c, err := collectionAt(s)
	if err != nil {
		return err
	}
	if depth == maxSplitDepth {
		return cannotSplit(s)
	}
	return explainLostAnchor(c.readInParts(depth, visit))
}

// indentation puts the first line of a block back in its column.
func (s span) indentation() string {
	if s.json {
		return ""
	}
	return strings.Repeat(" ", s.column)
}

// preambleLength measures the space, comments and document marker before a value.
func preambleLength(text []byte) (length int) {
	for length < len(text) {
		rest := text[length:]
		switch {
		case isSpace(rest[0]):
			length++
		case rest[0] == '#' || rest[0] == '%':
			length += lineLength(rest)
		case startsWithWord(rest, "---"):
			length += len("---")
		default:
			return length
		}
	}
	return length
}

func lineLength(text []byte) int {
	if i := bytes.IndexByte(text, '\n'); i >= 0 {
		return i + 1
	}
	return len(text)
}

// collection is a large mapping or sequence.
type collection struct {
	kind yaml.Kind
	// entries is the text without any brackets, which are open and close.
	entries     span
	open, close string
	// identity has the keys and values of the identifyingKeys.
	identity []*yaml.Node
}

// keyAtStart matches a key and its colon.
var keyAtStart = regexp.MustCompile(`^(?:"([^"\n]*)"\s*:|'([^'\n]*)'\s*:|([\w./][^:#\n]*):\s)`)

func startsWithKey(s span) bool {
	key, _ := cutKey(s)
	return key != ""
}

func collectionAt(s span) (collection, error) {
	switch {
	case s.text[0] == '[' || s.text[0] == '{':
		return flowCollectionAt(s)
	case startsWithWord(s.text, "-"):
		return collection{kind: yaml.SequenceNode, entries: s}, nil
	case startsWithKey(s):
		return collection{kind: yaml.MappingNode, entries: s}, nil
	}
	return collection{}, cannotSplit(s)
}

func flowCollectionAt(s span) (collection, error) {
	length := flowLength(s.text)
	if length < 0 {
		return collection{}, &SyntaxError{Line: s.line + 1, Cause: "its bracket is never closed"}
	}
	rest := s.after(length)
	rest = rest.after(preambleLength(rest.text))
	if len(rest.text) > 0 && !startsWithWord(rest.text, "...") {
		return collection{}, &SyntaxError{Line: rest.line + 1, Cause: "it has more after the closing bracket"}
	}
	c := collection{kind: yaml.SequenceNode, entries: s.first(length - 1).after(1), open: "[", close: "\n]"}
	if s.text[0] == '{' {
		c.kind, c.open, c.close = yaml.MappingNode, "{", "\n}"
	}
	return c, nil
}

// eachEntry yields the entries, which together are the whole text. In brackets, each has its comma.
func (c collection) eachEntry() iter.Seq[span] {
	return func(yield func(span) bool) {
		for rest := c.entries; len(rest.text) > 0; {
			length := c.entryLength(rest.text)
			if !yield(rest.first(length)) {
				return
			}
			rest = rest.after(length)
		}
	}
}

func (c collection) entryLength(text []byte) int {
	if c.open != "" {
		return flowEntryLength(text)
	}
	length := lineLength(text)
	for line := range bytes.Lines(text[length:]) {
		content := bytes.TrimLeft(line, " ")
		isBlank := len(bytes.TrimSpace(content)) == 0 || content[0] == '#'
		// A sequence may stand in the same column as its key.
		isItemOfKey := c.kind == yaml.MappingNode && startsWithWord(content, "-")
		if !isBlank && !isItemOfKey && len(line)-len(content) <= c.entries.column {
			break
		}
		length += len(line)
	}
	return length
}

// parse reads some neighbouring entries as a collection of their own.
func (c collection) parse(entries span, visit Visitor) error {
	if c.open != "" {
		return parse(c.open, entries, c.close, visit)
	}
	return parse(entries.indentation(), entries, "", visit)
}

func (c collection) readInParts(depth int, visit Visitor) error {
	if err := c.readIdentity(); err != nil {
		return err
	}
	visitPart := func(part *yaml.Node) error {
		if part.Kind == yaml.MappingNode {
			part.Content = slices.Concat(part.Content, c.identity)
		}
		return visit(part)
	}
	rest := c.entries
	length, weight := 0, 0
	for entry := range c.eachEntry() {
		entryWeight := weightOf(entry.text)
		if length > 0 && weight+entryWeight > batchWeight {
			if err := c.parse(rest.first(length), visitPart); err != nil {
				return err
			}
			rest, length, weight = rest.after(length), 0, 0
		}
		if entryWeight <= maxWeight {
			length += len(entry.text)
			weight += entryWeight
			continue
		}
		if err := c.readLargeEntry(entry, depth, visitPart); err != nil {
			return err
		}
		rest = rest.after(len(entry.text))
	}
	return c.parse(rest, visitPart)
}

func (c *collection) readIdentity() error {
	if c.kind != yaml.MappingNode {
		return nil
	}
	missing := slices.Clone(identifyingKeys)
	for entry := range c.eachEntry() {
		key, _ := cutKey(entry)
		i := slices.Index(missing, key)
		if i < 0 || weightOf(entry.text) > maxIdentityWeight {
			continue
		}
		missing = slices.Delete(missing, i, i+1)
		err := c.parse(entry, func(part *yaml.Node) error {
			c.identity = append(c.identity, part.Content...)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// cutKey splits a mapping's entry. The key is empty if it is not a simple one.
func cutKey(entry span) (key string, value span) {
	entry = entry.after(preambleLength(entry.text))
	match := keyAtStart.FindSubmatch(entry.text[:min(len(entry.text), maxKeyLength)])
	if match == nil {
		return "", entry
	}
	return string(bytes.Join(match[1:], nil)), entry.after(len(match[0]))
}

// readLargeEntry visits each part of an entry's value as the only entry of a collection.
func (c collection) readLargeEntry(entry span, depth int, visit Visitor) error {
	if c.open != "" {
		entry.text = bytes.TrimSuffix(entry.text, []byte(","))
	}
	value := entry.after(preambleLength(entry.text))
	line := value.line + 1
	var key []*yaml.Node
	switch {
	case c.kind == yaml.MappingNode:
		var name string
		name, value = cutKey(entry)
		if name == "" {
			return cannotSplit(value)
		}
		key = []*yaml.Node{{Kind: yaml.ScalarNode, Tag: "!!str", Value: name, Line: line}}
	case c.open == "" && !startsWithWord(value.text, "-"):
		return cannotSplit(value)
	case c.open == "":
		value = value.after(len("-"))
	}
	return readValue(value, depth+1, func(part *yaml.Node) error {
		return visit(&yaml.Node{Kind: c.kind, Line: line, Content: slices.Concat(key, []*yaml.Node{part})})
	})
}
