// Package coverage is the report that answers one question: if the registries went down now, which pods would not start?
package coverage

import (
	"strings"

	"github.com/larder/larder/internal/prepull"
)

// DiscoveredPrefix starts the name of each list that holds workloads' images.
const DiscoveredPrefix = "discovered:"

// IsDiscovered reports whether a list of that name holds workloads' images.
func IsDiscovered(list string) bool { return strings.HasPrefix(list, DiscoveredPrefix) }

// Report is the coverage of one cluster.
type Report struct {
	Summary Summary `json:"summary"`
	// Unknown says what could not be told. The rest of the report may then be too hopeful.
	Unknown   []string   `json:"unknown,omitempty"`
	Nodes     []Node     `json:"nodes"`
	Workloads []Workload `json:"workloads"`
	// SpegelFilters are the registryFilters that keep the private images of lists and workloads out of Spegel.
	SpegelFilters []string `json:"spegelFilters,omitempty"`
}

// Summary counts the nodes and workloads, but for those that are not ready or are labelled to be ignored.
type Summary struct {
	State              State `json:"state"`
	Nodes              int   `json:"nodes"`
	NodesUsingMirror   int   `json:"nodesUsingMirror"`
	Workloads          int   `json:"workloads"`
	WorkloadsProtected int   `json:"workloadsProtected"`
}

// State is the outcome of a whole report.
type State string

// A cluster is protected if every node uses the mirror, every workload is protected, and nothing is unknown.
const (
	Protected State = "Protected"
	AtRisk    State = "AtRisk"
	Unknown   State = "Unknown"
)

// Node says whether one node pulls through the mirror.
type Node struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// AtRisk is set if the node counts, and does not use the mirror.
	AtRisk bool   `json:"atRisk"`
	Detail string `json:"detail,omitempty"`
	Fix    string `json:"fix,omitempty"`
	// Spegel is set if the node asks Spegel before the mirror.
	Spegel bool `json:"spegel,omitempty"`
}

// Workload says whether one workload's pods would start on a node that has none of their images.
type Workload struct {
	Namespace string `json:"namespace,omitempty"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	Protected bool   `json:"protected"`
	// Images include injected ones, and those of the previous revision.
	Images []string `json:"images"`
	Risks  []Risk   `json:"risks,omitempty"`
	// PrePull is set if the workload asks for its images on its nodes.
	PrePull *prepull.Status `json:"prePull,omitempty"`
}

func (w Workload) String() string {
	if w.Namespace == "" {
		return w.Kind + " " + w.Name
	}
	return w.Kind + " " + w.Namespace + "/" + w.Name
}

// Risk is one reason why a workload would not start, and what mends it.
type Risk struct {
	Cause  Cause  `json:"cause"`
	Image  string `json:"image"`
	Detail string `json:"detail"`
	Fix    string `json:"fix"`
}

// Cause is a kind of risk.
type Cause string

// The causes. docs/coverage.md explains each.
const (
	RegistryNotMirrored Cause = "registry-not-mirrored"
	SignatureInvalid    Cause = "signature-invalid"
	RefusedByRule       Cause = "refused-by-rule"
	SecretNotReadable   Cause = "secret-not-readable"
	Denied              Cause = "denied"
	PrivateNotCached    Cause = "private-not-cached"
	OverBudget          Cause = "over-budget"
	GoneUpstream        Cause = "gone-upstream"
	PlatformMissing     Cause = "platform-missing"
	InvalidReference    Cause = "invalid-reference"
	NotDiscovered       Cause = "not-discovered"
	NotCachedYet        Cause = "not-cached-yet"
	NodeWithoutMirror   Cause = "node-without-mirror"
)
