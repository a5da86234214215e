package waves

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

// Node is one of the cluster's, with its agent's Lease.
type Node struct {
	placement.Node
	// Lease is nil if no agent has reported from the node.
	Lease *k8s.AgentLease
	// ExpectsAgent is set if the node counts even then.
	ExpectsAgent bool
}

func (n *Node) zone() string { return n.Labels[corev1.LabelTopologyZone] }

// Job is a job, with the pod that its images are for.
type Job struct {
	k8s.Job
	// Pod is nil for a list's job, which has only a node selector.
	Pod *placement.Pod
}

func (j *Job) selects(n *Node) bool {
	if j.Pod != nil {
		return j.Pod.Fits(n.Node)
	}
	return labels.ValidatedSetSelector(j.NodeSelector).Matches(n.Labels)
}

func (j *Job) isPrivate() bool {
	return slices.ContainsFunc(j.Images, func(image k8s.JobImage) bool { return image.Private })
}

// stage is how far a node is with a job. With several jobs, it is as far as the highest says.
type stage int

const (
	unselected stage = iota
	done
	failed
	waiting
	pulling
)

// stageOf goes by the report of a node's agent, so a node that has not taken its turn yet is still waiting.
func stageOf(job *Job, n *Node) stage {
	report := &n.Lease.Report
	outcome, seen := report.Jobs[job.ID]
	switch {
	case report.Tainted, seen && !outcome.Selected, !job.selects(n):
		return unselected
	case len(job.Images) == 0:
		return done
	case !seen && report.Blocked != "" && report.Blocked != k8s.Starting:
		return failed
	case !seen:
		return waiting
	case outcome.Pending > 0:
		return pulling
	case len(outcome.Failures) > 0:
		return failed
	}
	return done
}
