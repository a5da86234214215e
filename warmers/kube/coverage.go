package kube

import (
	"time"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/assess"
)

// assessment is the coverage as of one round of the loop.
type assessment struct {
	report coverage.Report
	// nodes is nil until all that decides their states has been seen.
	nodes []assess.NodeState
	users map[listedAs][]string
}

// listedAs is a discovered image in its list.
type listedAs struct {
	list      warmers.Key
	reference string
}

const notSeenYet = "the state of the cluster, which is still being read"

func firstAssessment() *assessment {
	return &assessment{report: assess.NewBuilder(nil, false).Report([]string{notSeenYet})}
}

// Coverage says which nodes use the mirror, and which workloads would start with their registries down.
// The caller must not change it.
func (c *Controller) Coverage() coverage.Report { return c.assessment.Load().report }

// maxUsers bounds the workloads that are named for one image. The coverage report has all.
const maxUsers = 10

// WorkloadsOf names the first workloads for which a discovered list has an image.
func (c *Controller) WorkloadsOf(list warmers.Key, reference string) []string {
	return c.assessment.Load().users[listedAs{list, reference}]
}

func (c *Controller) userNames() map[listedAs][]string {
	names := map[listedAs][]string{}
	for image, users := range c.users {
		key := listedAs{image.key(warmers.FromCluster), image.reference}
		for _, u := range users[:min(len(users), maxUsers)] {
			w := coverage.Workload{Namespace: u.by.Namespace, Kind: u.by.Kind, Name: u.by.Name}
			names[key] = append(names[key], w.String())
		}
	}
	return names
}

func (c *Controller) assess(statuses map[warmers.Key]warmers.Status, plan *prePullPlan) {
	unknown := c.watchFailures()
	nodes, nodesKnown := c.nodeStates()
	if !nodesKnown || !c.discovered {
		unknown = append(unknown, notSeenYet)
	}
	if c.statusErr != nil {
		unknown = append(unknown, "whether each WarmList's status is current: "+c.statusErr.Error())
	}
	if !c.Discover {
		unknown = append(unknown, "which workloads there are: set discovery.enabled")
	}

	builder := assess.NewBuilder(nodes, c.Namespaced)
	namespaces := c.namespaceLabels()
	listed := c.listedImages(statuses)
	for _, p := range c.pullers {
		if p.labels[assess.Label] != assess.Ignore && namespaces[p.object.Namespace][assess.Label] != assess.Ignore {
			builder.Add(p.object, p.placement, c.imagesOf(p, statuses, listed))
		}
	}
	report := builder.Report(unknown)
	plan.addTo(&report)
	report.SpegelFilters = spegelFilters(nodes, statuses)
	c.assessment.Store(&assessment{report: report, nodes: nodes, users: c.userNames()})
}

func (c *Controller) nodeStates() (states []assess.NodeState, known bool) {
	if c.Namespaced {
		return nil, true
	}
	var agents assess.Agents
	if views := c.views.install; views.agents != nil {
		if !views.agents.Synced() || !views.agentPods.Synced() || !views.nodeReports.Synced() {
			return nil, false
		}
		agents.Pods = views.agentPods.Items()
		agents.Reports = views.nodeReports.Items()
		for _, set := range views.agents.Items() {
			agents.Placement = &set.workload.placement
		}
	}
	return assess.NodeStates(*c.nodes.Load(), agents, time.Now()), c.views.nodes.Synced()
}
