package kube

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/kube/internal/assess"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

func nodeOf(object *unstructured.Unstructured) assess.Node {
	// A node's status lists its images, and is most of its size.
	unstructured.RemoveNestedField(object.Object, "status", "images")
	node, _ := k8s.Decode[corev1.Node](object) // The API server has validated it.
	isDown := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	}
	return assess.Node{
		Node:     placement.NodeOf(node),
		UID:      node.UID,
		NotReady: slices.ContainsFunc(node.Status.Conditions, isDown),
	}
}

func (c *Controller) countNodes() {
	if c.views.nodes == nil {
		return
	}
	nodes := c.views.nodes.Items()
	slices.SortFunc(nodes, func(a, b assess.Node) int { return strings.Compare(a.Name(), b.Name()) })
	c.nodes.Store(&nodes)
	if len(c.Platforms) > 0 {
		platforms, _ := oci.ParsePlatforms(placement.Terms{}.Platforms(c.Platforms, c.nodeLabels()))
		c.lists.SetNodePlatforms(platforms)
	}
}

func (c *Controller) nodeLabels() (all []labels.Set) {
	for _, node := range *c.nodes.Load() {
		all = append(all, node.Labels)
	}
	return all
}
