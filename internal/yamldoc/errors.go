package yamldoc

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	noBreakSpace = "\u00a0"

	causeFence        = "it is a Markdown fence (```); remove the fences"
	causeTab          = "it is indented with a tab; use spaces"
	causeNoBreakSpace = "it has a no-break space (U+00A0), as text copied from a web page does; use ordinary spaces"
)

var errTooLargeToHold = fmt.Errorf("it has more than the limit of about %d values", maxWeight)

func cannotSplit(s span) error {
	return fmt.Errorf("line %d starts more than the limit of about %d values, which cannot be read one entry at a time",
		s.line+1, maxWeight)
}

// SyntaxError is text that is neither YAML nor JSON.
type SyntaxError struct {
	// Line is 0 if it is not known.
	Line  int
	Cause string
}

func (e *SyntaxError) Error() string {
	if e.Line == 0 {
		return "not valid YAML or JSON: " + e.Cause
	}
	return fmt.Sprintf("line %d is not valid YAML or JSON: %s", e.Line, e.Cause)
}

// HasKnownCause reports whether the cause is a tab, a no-break space or a Markdown fence.
func (e *SyntaxError) HasKnownCause() bool {
	return e.Cause == causeFence || e.Cause == causeTab || e.Cause == causeNoBreakSpace
}

func syntaxErrorOf(err error, linesBefore int) error {
	failure, ok := errors.AsType[*yaml.LoadError](err)
	switch {
	case !ok:
		return err
	case failure.Mark.Line == 0:
		return &SyntaxError{Cause: failure.Message}
	}
	return &SyntaxError{Line: failure.Mark.Line + linesBefore, Cause: failure.Message}
}

func explainLostAnchor(err error) error {
	const hint = "; a document this large is read in parts, and an alias cannot reach into another part"
	if syntax, ok := errors.AsType[*SyntaxError](err); ok && strings.Contains(syntax.Cause, "unknown anchor") {
		syntax.Cause = strings.TrimSuffix(syntax.Cause, hint) + hint
	}
	return err
}

var (
	tabInIndentation    = regexp.MustCompile(`^[ -]*\t\s*[^\s#]`)
	noBreakSpaceInLine  = regexp.MustCompile(`^[ \t-]*(\x{a0}|[^\s#]+:\x{a0})`)
	noBreakSpaceInValue = regexp.MustCompile(`^(-?\x{a0}|\S+:\x{a0})`)
)

// explain replaces the parser's words where a common slip is the cause.
func explain(content []byte, err error) error {
	syntax, ok := errors.AsType[*SyntaxError](err)
	if !ok || syntax.HasKnownCause() {
		return err
	}
	number := 0
	for line := range bytes.Lines(content) {
		number++
		// The parser often notices a slip only on the line after it.
		near := number >= syntax.Line-2 && number <= syntax.Line+1
		switch {
		case bytes.HasPrefix(line, []byte("```")):
			return &SyntaxError{Line: number, Cause: causeFence}
		case near && tabInIndentation.Match(line) && !startsWithBracket(content):
			return &SyntaxError{Line: number, Cause: causeTab}
		case near && noBreakSpaceInLine.Match(line):
			return &SyntaxError{Line: number, Cause: causeNoBreakSpace}
		}
	}
	return err
}

// startsWithBracket tells JSON, which may well be indented with tabs.
func startsWithBracket(content []byte) bool {
	content = bytes.TrimSpace(content)
	return len(content) > 0 && strings.IndexByte("[{/", content[0]) >= 0
}

// findNoBreakSpace refuses a no-break space that stands for indentation, or follows a colon.
// YAML takes it for a letter, so such a document may parse and mean something else.
func findNoBreakSpace(node *yaml.Node, lineOfKey int) error {
	isBare := node.Kind == yaml.ScalarNode && node.Style == 0 && node.Line != lineOfKey
	if isBare && strings.Contains(node.Value, noBreakSpace) && noBreakSpaceInValue.MatchString(node.Value) {
		return &SyntaxError{Line: node.Line, Cause: causeNoBreakSpace}
	}
	for i, child := range node.Content {
		lineOfKey = 0
		if node.Kind == yaml.MappingNode && i%2 == 1 {
			lineOfKey = node.Content[i-1].Line
		}
		if err := findNoBreakSpace(child, lineOfKey); err != nil {
			return err
		}
	}
	return nil
}
