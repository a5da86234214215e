package kube

import (
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/assess"
)

// assessment is the coverage as of one round of the loop.
type assessment struct {
	report coverage.Report
	// nodes is nil until all that decides their states has been seen.
	nodes []assess.NodeState
}

const notSeenYet = "the state of the cluster, which is still being read"

func firstAssessment() *assessment {
	return &assessment{report: assess.NewBuilder(nil, false).Report([]string{notSeenYet})}
}

// Coverage says which nodes use the mirror, and which workloads would start with their registries down.
// The caller must not change it.
func (c *Controller) Coverage() coverage.Report { return c.assessment.Load().report }

func (c *Controller) assess(statuses map[warmers.Key]warmers.Status) {
	unknown := c.watchFailures()
	nodes, nodesKnown := c.nodeStates()
	if !nodesKnown || !c.discovered {
		unknown = append(unknown, notSeenYet)
	}
	if !c.Discover {
		unknown = append(unknown, "which workloads there are: set discovery.enabled")
	}

	builder := assess.NewBuilder(nodes, c.Namespaced)
	namespaces := c.namespaceLabels()
	held := heldPublicly(statuses)
	for _, p := range c.pullers {
		if p.labels[assess.Label] != assess.Ignore && namespaces[p.object.Namespace][assess.Label] != assess.Ignore {
			builder.Add(p.object, p.placement, c.imagesOf(p, statuses, held))
		}
	}
	c.assessment.Store(&assessment{report: builder.Report(unknown), nodes: nodes})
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
	return assess.NodeStates(*c.nodes.Load(), agents), c.views.nodes.Synced()
}

// heldImage is a public image that a list holds for some platforms.
type heldImage struct {
	status    warmers.ImageStatus
	platforms []string
}

// heldPublicly gives, by reference, the images of the declared lists that any pod could pull.
func heldPublicly(statuses map[warmers.Key]warmers.Status) map[string][]heldImage {
	held := map[string][]heldImage{}
	for key, list := range statuses {
		for _, image := range list.Images {
			if prefixOf(key) != discoveredPrefix && image.State == warmers.Warm && !image.Private {
				held[image.Reference] = append(held[image.Reference], heldImage{image, list.Platforms})
			}
		}
	}
	return held
}

func (h heldImage) covers(g group) bool {
	for platform := range strings.SplitSeq(g.platforms, ",") {
		if !slices.Contains(h.platforms, platform) && !slices.Contains(h.platforms, "all") {
			return false
		}
	}
	return true
}

func (c *Controller) imagesOf(
	p puller, statuses map[warmers.Key]warmers.Status, held map[string][]heldImage,
) []assess.Image {
	images := make([]assess.Image, len(p.images))
	for i, m := range p.images {
		image := assess.Image{
			Reference:   m.Reference,
			Invalid:     m.Invalid,
			Previous:    m.previous,
			NamesMirror: m.namesMirror,
			Mirrored:    c.mirrors(m),
			Selected:    p.selected,
			SecretErr:   c.client.LastSecretError(p.namespace, p.secretNames()),
		}
		if apierrors.IsForbidden(p.accountErr) {
			image.UnreadableAccount = unreadableAccount(p.workload)
		}
		list := imageOf{p.group, m.Reference}.key(warmers.FromCluster)
		image.Status, _ = imageStatus(statuses[list], m.Reference)
		image.ListErr = c.refused[list]
		for _, h := range held[m.Reference] {
			if h.covers(p.group) {
				image.Status = h.status
			}
		}
		images[i] = image
	}
	return images
}
