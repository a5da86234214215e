package finder

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"

	"github.com/larder/larder/internal/text"
)

// MaxSize is the limit on one input, in bytes.
const MaxSize = 32 << 20

const (
	maxDepth        = 200
	maxAliasedNodes = 1_000_000
)

// ErrTooLarge is the error for an input of more than [MaxSize].
var ErrTooLarge = fmt.Errorf("it is larger than the limit of %d MiB", MaxSize>>20)

// ReadText reads and decodes one input.
func ReadText(input io.Reader) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(input, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > MaxSize {
		return nil, ErrTooLarge
	}
	content := text.Decode(raw)
	if bytes.IndexByte(content, 0) >= 0 {
		return nil, errors.New("it is not text: save it as UTF-8")
	}
	return content, nil
}

func (f *finder) read(content []byte) error {
	shape := shapeOf(content)
	if shape.structured == 0 {
		f.plainList(content)
		return nil
	}
	documents, err := parse(content)
	if err != nil && templateAction.Match(content) {
		documents, err = parse(maskTemplates(content))
		if err != nil && !shape.mostlyPlain() {
			return fmt.Errorf("%w: %w", errTemplate, err)
		}
	}
	// A slip such as "nginx: 1.25" must not turn a list into YAML.
	if shape.mostlyPlain() && (err != nil || hasBareEntries(documents)) {
		f.plainList(content)
		return nil //nolint:nilerr // The lines at fault have been added as malformed.
	}
	if err != nil {
		return err
	}
	for _, d := range documents {
		f.document(d.root, scope{lineOffset: d.lineOffset})
	}
	return f.err
}

var errTemplate = errors.New("it is a template, which must be rendered first")

type document struct {
	root       *yaml.Node
	lineOffset int
}

func hasBareEntries(documents []document) bool {
	for _, d := range documents {
		if d.root.Kind == yaml.SequenceNode && d.root.Style != yaml.FlowStyle {
			for _, entry := range d.root.Content {
				if entry.Kind == yaml.ScalarNode {
					return true
				}
			}
		}
	}
	return false
}

// parse reads YAML documents, or JSON values one after another as jq prints them.
func parse(content []byte) ([]document, error) {
	var documents []document
	values := json.NewDecoder(bytes.NewReader(content))
	var start, line int
	for {
		var value json.RawMessage
		err := values.Decode(&value)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil || value[0] != '{' && value[0] != '[' {
			return parseYAML(content, 0)
		}
		end := int(values.InputOffset())
		line += bytes.Count(content[start:end-len(value)], []byte("\n"))
		parsed, err := parseYAML(surrogate.ReplaceAllLiteral(value, []byte(`\ufffd`)), line)
		if err != nil {
			return nil, err
		}
		documents = append(documents, parsed...)
		start = end - len(value)
	}
}

func parseYAML(content []byte, lineOffset int) ([]document, error) {
	limits := loaderlimits.New(loaderlimits.DepthValue(maxDepth))
	loader, err := yaml.NewLoader(bytes.NewReader(content), yaml.WithPlugin(limits))
	var documents []document
	for err == nil {
		var node yaml.Node
		err = loader.Load(&node)
		if err == nil && len(node.Content) > 0 {
			documents = append(documents, document{root: node.Content[0], lineOffset: lineOffset})
		}
	}
	if failure, ok := errors.AsType[*yaml.LoadError](err); ok {
		if failure.Mark.Line == 0 {
			return nil, fmt.Errorf("not valid YAML or JSON: %s", failure.Message)
		}
		return nil, fmt.Errorf("line %d is not valid YAML or JSON: %s", failure.Mark.Line+lineOffset, failure.Message)
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return documents, nil
}

var (
	// JSON may spell an emoji as two escapes that YAML refuses. No reference has one.
	surrogate      = regexp.MustCompile(`\\u[dD][89a-fA-F][0-9a-fA-F]{2}`)
	templateAction = regexp.MustCompile(`\{\{.*?\}\}`)
	templateLine   = regexp.MustCompile(`(?m)^[ \t]*\{\{.*\}\}[ \t]*(\r?)$`)
)

const maskedTemplate = "$(template)"

// maskTemplates makes YAML of a Go template, with every line in its place.
func maskTemplates(content []byte) []byte {
	return templateAction.ReplaceAllLiteral(templateLine.ReplaceAll(content, []byte("$1")), []byte(maskedTemplate))
}
