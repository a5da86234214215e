package k8s

// The mirror tells the node agents what to pull in one ConfigMap, and each agent
// answers on a Lease of its own. So no agent's write wakes any other.
const (
	JobsKey = "jobs.json"
	// ReportLabel, on a Lease, has the ConfigMap's name. ReportKey is the annotation with the PrePullReport.
	ReportLabel = "larder.dev/pre-pull"
	ReportKey   = "larder.dev/report"
)

// Job is some images that the mirror holds, and the nodes that are to have them.
type Job struct {
	// ID changes with all the rest.
	ID           string            `json:"id"`
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	Namespace    string            `json:"namespace"`
	PullSecrets  []string          `json:"pullSecrets,omitempty"`
	Images       []JobImage        `json:"images"`
}

// JobImage has a digest, so that a tag which moves is pulled again.
type JobImage struct {
	Reference string `json:"reference"`
	Digest    string `json:"digest"`
	Private   bool   `json:"private,omitempty"`
}

// PrePullReport is what a node has made of each job, by its ID.
type PrePullReport struct {
	Node string             `json:"node"`
	Jobs map[string]Outcome `json:"jobs"`
}

// Outcome is one job's on one node.
type Outcome struct {
	Selected bool `json:"selected,omitempty"`
	Pending  int  `json:"pending,omitempty"`
	// Failures has the cause for some of the images that failed.
	Failures map[string]string `json:"failures,omitempty"`
}
