package yamldoc

import (
	"errors"

	"go.yaml.in/yaml/v4"
)

var errTooManyAliases = errors.New("its aliases expand to too many values")

// WithoutAliases returns a copy of node that can be changed or written out on its own. It has no comments.
func WithoutAliases(node *yaml.Node) (*yaml.Node, error) {
	budget := 4 * maxWeight
	var copyOf func(node *yaml.Node, depth int) *yaml.Node
	copyOf = func(node *yaml.Node, depth int) *yaml.Node {
		if node.Kind == yaml.AliasNode {
			node = node.Alias
		}
		budget -= 1 + len(node.Value)/64
		if depth > MaxDepth {
			budget = -1
		}
		copied := &yaml.Node{Kind: node.Kind, Style: node.Style, Tag: node.Tag, Value: node.Value}
		for _, child := range node.Content {
			if budget >= 0 {
				copied.Content = append(copied.Content, copyOf(child, depth+1))
			}
		}
		return copied
	}
	copied := copyOf(node, 0)
	if budget < 0 {
		return nil, errTooManyAliases
	}
	return copied, nil
}
