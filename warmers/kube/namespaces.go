package kube

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/larder/larder/warmers/kube/internal/placement"
)

// admissionLabel, on a namespace, says what the webhook does there.
const admissionLabel = "larder.dev/admission"

func labelsOf(object *unstructured.Unstructured) labels.Set {
	return labels.Merge(object.GetLabels(), labels.Set{placement.NameField: object.GetName()})
}

// namespaceLabels gives each namespace's labels by its name, if namespaces are watched.
func (c *Controller) namespaceLabels() map[string]labels.Set {
	byName := map[string]labels.Set{}
	if c.views.namespaces != nil {
		for _, namespace := range c.views.namespaces.Items() {
			byName[namespace[placement.NameField]] = namespace
		}
	}
	return byName
}

// mistypedAdmission returns a warning if a namespace's label has a value that means nothing.
func mistypedAdmission(namespace labels.Set) (warnings []string) {
	value, has := namespace[admissionLabel]
	if !has || slices.Contains([]string{"warn", "enforce", "off"}, value) {
		return nil
	}
	const message = "the namespace %s has the label %s=%s, which only warns: the values are warn, enforce and off"
	return []string{fmt.Sprintf(message, namespace[placement.NameField], admissionLabel, value)}
}
