package helm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/larder/larder/internal/yamldoc"
)

// Values are a release's values on top of its chart's, as YAML.
type Values struct {
	// Own are for the chart's templates, and OfDependencies for its subcharts. Both have the global values.
	Own, OfDependencies []byte
}

// MergeValues works out the values without helm, for a chart that cannot be rendered.
// Of Set and SetString it follows only paths of plain keys.
func MergeValues(chart *Chart, release Release) (Values, error) {
	merged := &yaml.Node{Kind: yaml.MappingNode}
	for _, content := range slices.Concat([][]byte{chart.Defaults}, release.Values) {
		roots, err := yamldoc.All(content)
		if err != nil {
			return Values{}, fmt.Errorf("its values: %w", err)
		}
		for _, root := range roots {
			root, err := yamldoc.WithoutAliases(root)
			if err != nil {
				return Values{}, fmt.Errorf("its values: %w", err)
			}
			merge(merged, root)
		}
	}
	for _, settings := range slices.Concat(release.Set, release.SetString) {
		for setting := range strings.SplitSeq(settings, ",") {
			merge(merged, mappingOf(setting))
		}
	}
	return chart.divide(merged)
}

// merge follows helm: mappings are merged, and anything else is replaced.
func merge(into, from *yaml.Node) {
	if from.Kind != yaml.MappingNode {
		return
	}
	places := map[string]int{}
	for i := 0; i < len(into.Content); i += 2 {
		places[into.Content[i].Value] = i + 1
	}
	for pair := range slices.Chunk(from.Content, 2) {
		i, found := places[pair[0].Value]
		switch {
		case !found:
			into.Content = append(into.Content, pair...)
		case into.Content[i].Kind == yaml.MappingNode && pair[1].Kind == yaml.MappingNode:
			merge(into.Content[i], pair[1])
		default:
			into.Content[i] = pair[1]
		}
	}
}

// mappingOf makes {a: {b: c}} of a.b=c.
func mappingOf(setting string) *yaml.Node {
	path, value, found := strings.Cut(setting, "=")
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: value}
	if !found {
		return node
	}
	for _, key := range slices.Backward(strings.Split(path, ".")) {
		node = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{{Kind: yaml.ScalarNode, Value: key}, node}}
	}
	return node
}

func (c *Chart) divide(merged *yaml.Node) (values Values, err error) {
	own, ofDependencies := &yaml.Node{Kind: yaml.MappingNode}, &yaml.Node{Kind: yaml.MappingNode}
	for pair := range slices.Chunk(merged.Content, 2) {
		key := pair[0].Value
		hasKey := func(d Dependency) bool { return cmp.Or(d.Alias, d.Name) == key }
		isDependency := slices.ContainsFunc(c.Dependencies, hasKey)
		if !isDependency {
			own.Content = append(own.Content, pair...)
		}
		if isDependency || key == "global" {
			ofDependencies.Content = append(ofDependencies.Content, pair...)
		}
	}
	values.Own, err = yaml.Marshal(own)
	if err != nil {
		return values, err
	}
	values.OfDependencies, err = yaml.Marshal(ofDependencies)
	return values, err
}
