package kube

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

// taintedField stands among a node's labels if it has a taint that keeps pods away.
const taintedField = "spec.taints"

func nodeLabelsOf(object *unstructured.Unstructured) labels.Set {
	set := labelsOf(object)
	node, _ := k8s.Decode[struct{ Spec corev1.NodeSpec }](object) // The API server has validated it.
	repels := func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	if slices.ContainsFunc(node.Spec.Taints, repels) {
		set[taintedField] = "true"
	}
	return set
}

func (c *Controller) countNodes() {
	if c.views.nodes == nil {
		return
	}
	nodes := c.views.nodes.Items()
	c.nodes.Store(&nodes)
	if len(c.Platforms) > 0 {
		platforms, _ := oci.ParsePlatforms(placement.Terms{}.Platforms(c.Platforms, nodes))
		c.lists.SetNodePlatforms(platforms)
	}
}
