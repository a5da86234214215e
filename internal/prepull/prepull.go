// Package prepull says how far some images have got onto their nodes.
package prepull

import (
	"fmt"
	"strings"
)

// State sums a pre-pull up. It is also the reason of a WarmList's PrePulled condition.
type State string

// The states. docs/pre-pulling.md explains each.
const (
	Waiting       State = "Waiting"
	Pulling       State = "Pulling"
	Done          State = "Done"
	NodeFailed    State = "NodeFailed"
	ImageWithheld State = "ImageWithheld"
	NoNodes       State = "NoNodes"
	NoAgent       State = "NoAgent"
	NotAllowed    State = "NotAllowed"
)

// NotEnabled is the cause on a server that does no pre-pulling.
const NotEnabled = "pre-pulling is off: it needs the chart values nodeAgent.enabled and nodeAgent.prePull.enabled"

// Status is the pre-pull of one list or workload.
type Status struct {
	State  State  `json:"state"`
	Detail string `json:"detail,omitempty"`
	// NodeSelector is set only for a list that was sent to the API.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	Progress
}

// Progress counts the selected nodes.
type Progress struct {
	// Nodes is the sum of Done, Pulling, Waiting and Failed.
	Nodes   int `json:"nodes"`
	Done    int `json:"done"`
	Pulling int `json:"pulling"`
	Waiting int `json:"waiting"`
	Failed  int `json:"failed"`
	// Skipped nodes lack the images and are cordoned or not ready. Nothing waits for them.
	Skipped int `json:"skipped"`
	// Failures has the first causes.
	Failures []Failure `json:"failures,omitempty"`
}

func (p Progress) String() string {
	parts := []string{fmt.Sprintf("%d of %d nodes have the images", p.Done, p.Nodes)}
	others := []struct {
		count int
		label string
	}{{p.Pulling, "pulling"}, {p.Waiting, "waiting"}, {p.Failed, "failed"}, {p.Skipped, "cordoned or not ready"}}
	for _, other := range others {
		if other.count > 0 {
			parts = append(parts, fmt.Sprint(other.count, " ", other.label))
		}
	}
	return strings.Join(parts, ", ")
}

// Failure is why one node lacks one image.
type Failure struct {
	Node      string `json:"node"`
	Reference string `json:"reference"`
	Detail    string `json:"detail"`
}
