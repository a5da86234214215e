package kube

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/kube/internal/assess"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

func nodeOf(object *unstructured.Unstructured) assess.Node {
	// A node's status lists its images, and is most of its size.
	unstructured.RemoveNestedField(object.Object, "status", "images")
	node, _ := k8s.Decode[corev1.Node](object) // The API server has validated it.
	return assess.Node{Node: placement.NodeOf(node), UID: node.UID}
}

func (c *Controller) countNodes() {
	if c.views.nodes == nil {
		return
	}
	nodes := c.views.nodes.Items()
	slices.SortFunc(nodes, func(a, b assess.Node) int { return strings.Compare(a.Name(), b.Name()) })
	pools := placement.Pools{}
	for _, node := range nodes {
		pools.Add(node.Labels)
	}
	c.nodes.Store(&nodes)
	c.nodesCounted.Store(true)
	c.pools.Store(&pools)
	if len(c.Platforms) > 0 {
		platforms, _ := oci.ParsePlatforms(placement.Terms{}.Platforms(c.Platforms, pools))
		c.lists.SetNodePlatforms(platforms)
	}
}
