package finder

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v4"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/internal/yamldoc"
)

// MaxSize is the limit on one input, in bytes.
const MaxSize = 32 << 20

const maxAliasedNodes = 1_000_000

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
	sample := sampleOf(content)
	if isDockerfile(f.options.Name, sample) {
		return f.dockerfile(content)
	}
	if l, isTable := layoutOf(f.options.Name, sample); isTable {
		return f.table(string(content), l)
	}
	s := shapeOf(content)
	if extensionOf(f.options.Name) == ".json" && s.structured == 0 && 2*s.references < s.plain {
		return &yamldoc.SyntaxError{Cause: "it has no object or array"}
	}
	if s.isList(f.options.Name) && !isYAMLTemplate(f.options.Name, content) {
		f.plainList(string(content))
		return f.err
	}
	content = maskPlaceholders(content)
	err := f.documents(content)
	if _, invalid := errors.AsType[*yamldoc.SyntaxError](err); invalid && hasTemplateActions(content) {
		return f.template(content, err)
	}
	f.warnOfTemplatedImages()
	return err
}

// documents reads YAML or JSON, in place of anything that was found before.
func (f *finder) documents(content []byte) error {
	f.found = Findings{}
	return yamldoc.Each(content, func(root *yaml.Node) error {
		f.document(root, scope{})
		return f.err
	})
}
