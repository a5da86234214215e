package k8s

import (
	"context"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// NodeMirrors has an object for each node, under the node's name. The node's agent writes it, or else the server.
var NodeMirrors = Resource{Group: "larder.dev", Version: "v1alpha1", Resource: "nodemirrors"}

// Proven is the state of a node whose runtime has been seen to pull through the mirror.
const Proven = "Proven"

// Starting is the state of a node whose agent has yet to try that.
const Starting = "Starting"

// AnyRegistry stands among a node's registries if it sends all that have no entry of their own to the mirror.
const AnyRegistry = "*"

// NodeReport says whether a node pulls through the mirror.
type NodeReport struct {
	Node    string `json:"-"`
	State   string `json:"state"`
	Message string `json:"message,omitempty"`
	Fix     string `json:"fix,omitempty"`
	// FromAgent is false if the server has written the report, for a node without an agent.
	FromAgent bool `json:"fromAgent,omitempty"`
	// Confirmed is when the agent last wrote the report, which it does every [ConfirmEvery].
	Confirmed metav1.Time `json:"confirmed,omitzero"`
	// Registries have an entry that names the mirror, and Bypassing one that does not.
	Registries []string `json:"registries,omitempty"`
	Bypassing  []string `json:"bypassing,omitempty"`
	// Spegel is set if the node asks Spegel before the mirror.
	Spegel bool `json:"spegel,omitempty"`
}

// ConfirmEvery is rare, since each node of a large cluster writes.
const ConfirmEvery = 5 * time.Minute

// Same reports whether two reports differ at most in their time.
func (r NodeReport) Same(other NodeReport) bool {
	other.Confirmed = r.Confirmed
	return reflect.DeepEqual(r, other)
}

// Sends reports whether the node's entries send the pulls of a registry to the mirror.
func (r NodeReport) Sends(registry string) bool {
	byDefault := slices.Contains(r.Registries, AnyRegistry) && !slices.Contains(r.Bypassing, registry)
	return byDefault || slices.Contains(r.Registries, registry)
}

// NodeReportOf reads a NodeMirror.
func NodeReportOf(object *unstructured.Unstructured) NodeReport {
	stored, _ := Decode[reportObject[NodeReport]](object) // The API server has validated it.
	stored.Report.Node = object.GetName()
	return stored.Report
}

// PutNodeReport writes a node's NodeMirror, which is deleted with the node.
func (c *Client) PutNodeReport(ctx context.Context, node corev1.ObjectReference, report NodeReport) error {
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
	object := metav1.ObjectMeta{Name: node.Name, OwnerReferences: []metav1.OwnerReference{owner}}
	return PutReport(ctx, c, NodeMirrors, "NodeMirror", object, report)
}
