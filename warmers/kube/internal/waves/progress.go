package waves

import (
	"maps"
	"slices"

	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

const (
	// maxFailures bounds the causes that are given.
	maxFailures = 50
	// maxNamed is how few nodes must be left for them to be named.
	maxNamed = 5
)

// Tally is the progress of one list's or workload's jobs.
type Tally struct {
	prepull.Progress
	// WithoutAgent names a selected node from which no agent has reported, if there is one.
	WithoutAgent string
	// Tainted counts the nodes that fit, and are left out for a taint that the agent does not tolerate.
	Tainted int
	// Last names the nodes that are pulling or waiting, once they are few.
	Last []string
}

// Count adds up the nodes.
func Count(nodes []Node, jobs []Job) (p Tally) {
	for i := range nodes {
		n := &nodes[i]
		stage := overallStage(jobs, n)
		if stage == unselected {
			if repelsAgent(n) && slices.ContainsFunc(jobs, func(job Job) bool { return job.selects(n) }) {
				p.Tainted++
			}
			continue
		}
		if stage != done && (n.Cordoned || n.NotReady) {
			p.Skipped++
			continue
		}

		p.Nodes++
		switch stage {
		case done:
			p.Done++
		case failed:
			p.Failed++
		case waiting:
			p.Waiting++
		default:
			p.Pulling++
		}
		if stage >= waiting && len(p.Last) <= maxNamed {
			p.Last = append(p.Last, n.Name())
		}
		if n.Lease == nil {
			p.WithoutAgent = n.Name()
		} else if stage != done && len(p.Failures) < maxFailures {
			p.Failures = append(p.Failures, failuresOf(jobs, n)...)
		}
	}
	p.Failures = p.Failures[:min(len(p.Failures), maxFailures)]
	if len(p.Last) > maxNamed {
		p.Last = nil
	}
	return p
}

func overallStage(jobs []Job, n *Node) (overall stage) {
	for i := range jobs {
		switch {
		case n.Lease != nil:
			overall = max(overall, stageOf(&jobs[i], n))
		case n.ExpectsAgent && jobs[i].selects(n):
			return waiting
		}
	}
	return overall
}

func repelsAgent(n *Node) bool {
	if n.Lease != nil {
		return n.Lease.Report.Tainted
	}
	return len(n.Taints) > 0 && !n.Cordoned && !n.NotReady
}

func failuresOf(jobs []Job, n *Node) (failures []prepull.Failure) {
	report := n.Lease.Report
	for i, job := range jobs {
		outcome, seen := report.Jobs[job.ID]
		if !seen && stageOf(&jobs[i], n) == failed {
			outcome.Failures = map[string]string{job.Images[0].Reference: k8s.NotPulledSince(report.Blocked)}
		}
		for _, reference := range slices.Sorted(maps.Keys(outcome.Failures)) {
			failure := prepull.Failure{Node: report.Node, Reference: reference, Detail: outcome.Failures[reference]}
			failures = append(failures, failure)
		}
	}
	return failures
}
