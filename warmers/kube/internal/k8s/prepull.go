package k8s

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Each job is a ConfigMap that never changes, and each agent has a Lease that only it and the server watch.
// There the server gives the node its turn at a job, and the agent reports. So no node's progress wakes another.
const (
	// PrePullLabel, on those ConfigMaps and Leases, has the name of the install's own pre-pull ConfigMap.
	PrePullLabel = "larder.dev/pre-pull"
	// JobKey, in a job's ConfigMap, has the Job.
	JobKey = "job.json"
	// TurnsKey and ReportKey are a Lease's annotations with the Turns and the PrePullReport.
	TurnsKey  = "larder.dev/turns"
	ReportKey = "larder.dev/report"
)

// The first release has no turns: its server puts all jobs into the install's own ConfigMap, and its agents
// pull them at once. These keys of that ConfigMap let each side work with the other during an upgrade.
const (
	// JobsKey has the jobs for agents that take no turns.
	JobsKey = "jobs.json"
	// WavesKey is present if the server gives turns.
	WavesKey = "waves"
)

// Job is some images that the mirror holds, and that nodes are to have.
type Job struct {
	// ID changes with all the rest, but for the size.
	ID string `json:"id"`
	// Owner identifies the list or workload that asks for the job.
	Owner        string            `json:"owner,omitempty"`
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	Namespace    string            `json:"namespace"`
	PullSecrets  []string          `json:"pullSecrets,omitempty"`
	Images       []JobImage        `json:"images"`
	// Size is that of the images, on all their platforms.
	Size int64 `json:"size,omitempty"`
}

// JobImage has a digest, so that a tag which moves is pulled again.
type JobImage struct {
	Reference string `json:"reference"`
	Digest    string `json:"digest"`
	Private   bool   `json:"private,omitempty"`
}

// JobName is that of a job's ConfigMap, given that of the install's own.
func JobName(prePull, id string) string { return prePull + "-" + id }

// Turns are the jobs that a node may pull, by their ID. A turn lasts as long as its job, since
// the agent retries what has failed, and brings back what the kubelet has removed.
type Turns map[string]Turn

// Turn says where a node that has Spegel should get a job's images. If it is empty, the node pulls as a pod would.
type Turn struct {
	// Seed sends the node straight to the mirror, so that there is one more node to copy from.
	Seed bool `json:"seed,omitempty"`
	// Peer is a node that has the images and serves no other, and Address that of its Spegel.
	Peer    string `json:"peer,omitempty"`
	Address string `json:"address,omitempty"`
}

// PrePullReport is what a node has made of each job, by its ID.
type PrePullReport struct {
	Node string             `json:"node"`
	Jobs map[string]Outcome `json:"jobs"`
	// TakesTurns is false for an agent of the first release.
	TakesTurns bool `json:"takesTurns,omitempty"`
	// Spegel is the address of the node's, while that answers.
	Spegel string `json:"spegel,omitempty"`
	// Tainted is set while the node has a taint that the agent does not tolerate.
	Tainted bool `json:"tainted,omitempty"`
	// Blocked is the node's state, while that is not [Proven].
	Blocked string `json:"blocked,omitempty"`
}

// NotPulledSince is the failure of an image on a node in that state.
func NotPulledSince(state string) string {
	return "it was not pulled, since this node does not pull through the mirror (" + state + ")"
}

// Outcome is one job's on one node.
type Outcome struct {
	Selected bool `json:"selected,omitempty"`
	Pending  int  `json:"pending,omitempty"`
	// Failures has the cause for some of the images that failed.
	Failures map[string]string `json:"failures,omitempty"`
	// Took is the time from the node's turn until it had the images. It is 0 if it had them already.
	Took time.Duration `json:"took,omitempty"`
}

// AgentLease is what an agent and the server have said to each other.
type AgentLease struct {
	Name    string
	Created time.Time
	Turns   Turns
	Report  PrePullReport
}

// IsNewerThan goes by the names if the times, which are in seconds, are equal.
func (l *AgentLease) IsNewerThan(other *AgentLease) bool {
	return cmp.Or(l.Created.Compare(other.Created), cmp.Compare(l.Name, other.Name)) > 0
}

// AgentLeaseOf reads an agent's Lease. A part that cannot be read is empty.
func AgentLeaseOf(object *unstructured.Unstructured) *AgentLease {
	lease := &AgentLease{Name: object.GetName(), Created: object.GetCreationTimestamp().Time}
	annotations := object.GetAnnotations()
	_ = json.Unmarshal([]byte(annotations[TurnsKey]), &lease.Turns)
	_ = json.Unmarshal([]byte(annotations[ReportKey]), &lease.Report)
	return lease
}

// SetAnnotation puts a value, as JSON, into one annotation of an object that has some.
func SetAnnotation[T any](key string, value T) Edit {
	content, _ := json.Marshal(value) // Values are plain data.
	return Set("/metadata/annotations/"+strings.ReplaceAll(key, "/", "~1"), string(content))
}
