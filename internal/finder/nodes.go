package finder

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/larder/larder/internal/yamldoc"
)

// scope is what a node's ancestors say about it.
type scope struct {
	key       string     // of the nearest field, or the name that a name-value pair gives
	node      *yaml.Node // the nearest mapping
	object    string
	builtIn   bool // the object is one of Kubernetes' own workloads
	container bool // the node is a container, or a list of them
	embedded  bool // the document stood inside a string
	isItem    bool // the node is an item of a list
	// inKustomization is set where a list of images holds changes to images.
	inKustomization bool
	registries      helmRegistries
	depth           int
	inStrings       int // how many strings the document stood inside
	viaAlias        bool
	lineOffset      int
	fixedLine       int // overrides lines that an embedded document does not have to itself
}

func lineOf(node *yaml.Node, s scope) int {
	if s.fixedLine > 0 {
		return s.fixedLine
	}
	return node.Line + s.lineOffset
}

func originOf(node *yaml.Node, s scope) Origin {
	const maxObjectLength = 512 // Every mention repeats it in the output.
	return Origin{Line: lineOf(node, s), Object: s.object[:min(len(s.object), maxObjectLength)], Inferred: s.embedded}
}

// enter steps into a node within the limits, following an alias. It returns nil past them.
func (f *finder) enter(node *yaml.Node, s *scope) *yaml.Node {
	line := node.Line + s.lineOffset
	if node.Kind == yaml.AliasNode {
		node = node.Alias
		s.viaAlias = true
	}
	s.depth++
	if s.viaAlias {
		// Long strings count by their length, since each use searches them again.
		f.aliased += 1 + len(node.Content) + len(node.Value)/16
	}
	switch {
	case f.err != nil:
	case s.depth > yamldoc.MaxDepth:
		f.err = fmt.Errorf("line %d is nested deeper than the limit of %d levels", line, yamldoc.MaxDepth)
	case f.aliased > maxAliasedNodes:
		f.err = fmt.Errorf("its aliases expand to more than the limit of %d values (line %d)", maxAliasedNodes, line)
	default:
		return node
	}
	return nil
}

type field struct {
	key   string
	value *yaml.Node
}

// fields is a mapping with its merge keys applied.
type fields []field

func (f *finder) fields(node *yaml.Node, s scope) (own fields) {
	if node == nil {
		return nil
	}
	node = f.enter(node, &s)
	if node == nil || node.Kind != yaml.MappingNode {
		return nil
	}
	var merged fields
	for pair := range slices.Chunk(node.Content, 2) {
		switch {
		case pair[0].Value != "<<":
			own = append(own, field{key: pair[0].Value, value: pair[1]})
		case pair[1].Kind == yaml.SequenceNode:
			for _, base := range pair[1].Content {
				merged = append(merged, f.fields(base, s)...)
			}
		default:
			merged = append(merged, f.fields(pair[1], s)...)
		}
	}
	if len(merged) == 0 {
		return own
	}
	taken := map[string]bool{}
	return slices.DeleteFunc(append(own, merged...), func(x field) bool {
		repeated := taken[x.key]
		taken[x.key] = true
		return repeated
	})
}

// node returns the value of the first of the keys that is there, or nil.
func (m fields) node(keys ...string) *yaml.Node {
	for _, key := range keys {
		if i := slices.IndexFunc(m, func(x field) bool { return x.key == key }); i >= 0 {
			return m[i].value
		}
	}
	return nil
}

func (m fields) has(keys ...string) bool { return m.node(keys...) != nil }

// text returns the first of the keys' values that is a scalar with something in it.
func (m fields) text(keys ...string) string {
	for _, key := range keys {
		if text := textOf(m.node(key)); text != "" {
			return text
		}
	}
	return ""
}

func (m fields) without(keys ...string) fields {
	return slices.DeleteFunc(slices.Clone(m), func(x field) bool { return slices.Contains(keys, x.key) })
}

func resolved(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// textOf gives a scalar as it was written, so 1.20 stays 1.20.
func textOf(node *yaml.Node) string {
	node = resolved(node)
	switch {
	case node == nil:
	case node.Kind == yaml.ScalarNode && node.ShortTag() != "!!null":
		return strings.TrimSpace(node.Value)
	case node.Kind == yaml.MappingNode && len(node.Content) > 0 && node.Content[0].Kind == yaml.MappingNode:
		return "{{ template }}" // YAML reads an unquoted one as a mapping inside a mapping.
	}
	return ""
}

func itemsOf(node *yaml.Node) []*yaml.Node {
	node = resolved(node)
	if node != nil && node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return nil
}

// items is itemsOf within the limits on aliases.
func (f *finder) items(node *yaml.Node, s scope) []*yaml.Node {
	if node == nil {
		return nil
	}
	return itemsOf(f.enter(node, &s))
}
