package yamldoc

import (
	"errors"
	"slices"

	"go.yaml.in/yaml/v4"
)

// FieldError is a fault in one field of a mapping. With it, code that has only the decoded value can point to a line.
type FieldError struct {
	Key string
	// Index is the place of the faulty item, if the field is a list.
	Index int
	Err   error
}

func (e *FieldError) Error() string { return e.Key + ": " + e.Err.Error() }
func (e *FieldError) Unwrap() error { return e.Err }

// Blame returns the node of mapping that err is about. Unless err wraps a [FieldError], that is mapping itself.
func Blame(mapping *yaml.Node, err error) *yaml.Node {
	fault, ok := errors.AsType[*FieldError](err)
	if !ok || mapping.Kind != yaml.MappingNode {
		return mapping
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := pair[0], pair[1]
		if key.Value != fault.Key {
			continue
		}
		if value.Kind == yaml.SequenceNode && fault.Index < len(value.Content) {
			return value.Content[fault.Index]
		}
		return key
	}
	return mapping
}
