// Package placement works out on which nodes a pod may run.
package placement

import (
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Node is what decides which pods may run on a node.
type Node struct {
	// Labels include [NameField].
	Labels labels.Set
	// Taints are those that keep pods away.
	Taints   []corev1.Taint
	NotReady bool
	Cordoned bool
}

// NodeOf keeps what placement needs of a node.
func NodeOf(node corev1.Node) Node {
	n := Node{Labels: labels.Merge(node.Labels, labels.Set{NameField: node.Name}), Cordoned: node.Spec.Unschedulable}
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule {
			n.Taints = append(n.Taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
		}
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			n.NotReady = condition.Status != corev1.ConditionTrue
		}
	}
	return n
}

// Name is the node's.
func (n Node) Name() string { return n.Labels[NameField] }

// Pod is what a pod asks of its node.
type Pod struct {
	Terms       Terms
	Tolerations []corev1.Toleration
	// OnlyNode is set for a pod that can never move to another node.
	OnlyNode string
}

// Of reads a pod's spec.
func Of(spec corev1.PodSpec) Pod {
	p := Pod{Terms: TermsOf(spec)}
	for _, toleration := range spec.Tolerations {
		toleration.TolerationSeconds = nil // Equal placements then print alike.
		p.Tolerations = append(p.Tolerations, toleration)
	}
	return p
}

// OfDaemonSet reads a DaemonSet's template, and adds the tolerations that Kubernetes gives to its pods.
func OfDaemonSet(spec corev1.PodSpec) Pod {
	p := Of(spec)
	keys := []string{
		corev1.TaintNodeNotReady,
		corev1.TaintNodeUnreachable,
		corev1.TaintNodeDiskPressure,
		corev1.TaintNodeMemoryPressure,
		corev1.TaintNodePIDPressure,
		corev1.TaintNodeUnschedulable,
	}
	if spec.HostNetwork {
		keys = append(keys, corev1.TaintNodeNetworkUnavailable)
	}
	for _, key := range keys {
		p.Tolerations = append(p.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
	return p
}

// Selects reports whether the pod's selector and affinity take in a node.
func (p Pod) Selects(n Node) bool { return p.Terms.admits(n.Labels, false) }

// Untolerated returns the first of a node's taints that keeps the pod away, if there is one.
func (p Pod) Untolerated(n Node) (corev1.Taint, bool) {
	for _, taint := range n.Taints {
		tolerates := func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), &taint, true) }
		if !slices.ContainsFunc(p.Tolerations, tolerates) {
			return taint, true
		}
	}
	return corev1.Taint{}, false
}

// Fits reports whether the pod could be started on a node that has room for it.
func (p Pod) Fits(n Node) bool {
	if p.OnlyNode != "" {
		return p.OnlyNode == n.Name()
	}
	_, repelled := p.Untolerated(n)
	return !repelled && p.Selects(n)
}
