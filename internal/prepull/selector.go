package prepull

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// ParseNodeSelector reads texts of the form KEY=VALUE,KEY=VALUE, all of which a node must have.
func ParseNodeSelector(texts []string) (map[string]string, error) {
	selector := labels.Set{}
	for _, text := range texts {
		for pair := range strings.SplitSeq(text, ",") {
			label, err := labels.ConvertSelectorToLabelsMap(pair)
			if err != nil || len(label) == 0 {
				return nil, fmt.Errorf("%.100q is not a label of the form KEY=VALUE, such as pool=gpu", pair)
			}
			if labels.Conflicts(selector, label) {
				return nil, fmt.Errorf("no node can have %s beside %s", label, selector)
			}
			selector = labels.Merge(selector, label)
		}
	}
	return selector, nil
}
