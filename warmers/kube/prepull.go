package kube

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/waves"
)

// prePullPlan is all that is to be on nodes, as of one round of the loop.
type prePullPlan struct {
	requests []*prePullRequest
	// lists are the requests of the cluster's lists, and workloads those of its workloads.
	lists     map[warmers.Key]*prePullRequest
	workloads []*prePullRequest
}

// prePullRequest is what one list or workload wants on nodes.
type prePullRequest struct {
	// object has no UID for a list of the API.
	object corev1.ObjectReference

	jobs []waves.Job
	// withheld says why the first image that is in no job was left out.
	withheld string

	// status is that of the nodes if counted is set. Otherwise it says why they have nothing new to pull.
	status  prepull.Status
	counted bool
}

// apiListKind stands for the kind of a list that is no object of the cluster.
const apiListKind = "APIList"

func (r *prePullRequest) owner() string { return cmp.Or(string(r.object.UID), "api:"+r.object.Name) }

func (r *prePullRequest) setState(state prepull.State, detail string) {
	r.status.State = state
	r.status.Detail = detail
}

// PrePulls reports whether the controller puts images onto nodes.
func (c *Controller) PrePulls() bool { return c.PrePull != "" && !c.Namespaced }

// PrePullOf gives a list's progress on nodes, or nil if it asks for none.
func (c *Controller) PrePullOf(list warmers.Status) *warmers.PrePullStatus {
	// The last plan may be older than the list, and a pipeline must not take its word for the new images.
	if list.PrePull != nil {
		request := c.requestOfAPIList(list)
		request.count(c.prePullNodes())
		return new(warmers.PrePullStatus(request.status))
	}
	if plan := c.prePulls.Load(); plan != nil && plan.lists[list.Key] != nil {
		return new(warmers.PrePullStatus(plan.lists[list.Key].status))
	}
	return nil
}

// planPrePulls works out the jobs and their progress, and hands them to the loop that gives turns.
// synced says whether the declarations are all that the cluster has.
func (c *Controller) planPrePulls(
	declarations []declaration, synced bool, statuses map[warmers.Key]warmers.Status,
) *prePullPlan {
	plan := &prePullPlan{lists: map[warmers.Key]*prePullRequest{}}
	for _, d := range declarations {
		if len(d.prePulls) > 0 {
			plan.lists[d.key] = c.requestOfDeclaration(d, statuses[d.key])
			plan.requests = append(plan.requests, plan.lists[d.key])
		}
	}
	for _, list := range statuses {
		if list.PrePull != nil {
			plan.requests = append(plan.requests, c.requestOfAPIList(list))
		}
	}
	plan.workloads = c.requestsOfWorkloads(statuses)
	plan.requests = append(plan.requests, plan.workloads...)
	slices.SortFunc(plan.requests, func(a, b *prePullRequest) int { return cmp.Compare(a.owner(), b.owner()) })

	if len(plan.requests) > 0 {
		nodes := c.prePullNodes()
		for _, request := range plan.requests {
			request.count(nodes)
		}
	}
	if synced && c.discovered && c.prePullIsSynced() {
		c.prePulls.Store(plan)
		c.turnsDue.Send()
	}
	return plan
}

func (c *Controller) requestOfDeclaration(d declaration, list warmers.Status) *prePullRequest {
	r := &prePullRequest{object: d.object}
	if !c.mayPrePull(r) {
		return r
	}
	usable := d.unusable == nil && c.refused[d.key] == nil && c.listMatches(d, list.Revision)
	if !usable || list.State == warmers.Warming {
		c.keepJobs(r, nil)
		return r
	}
	for _, wanted := range d.prePulls {
		images := list.Images
		if wanted.images != nil {
			isUnwanted := func(image warmers.ImageStatus) bool { return !slices.Contains(wanted.images, image.Reference) }
			images = slices.DeleteFunc(slices.Clone(images), isUnwanted)
		}
		c.addJobs(r, jobTemplate{nodeSelector: wanted.nodeSelector, pullSecrets: d.spec.PullSecrets}, images)
	}
	return r
}

func (c *Controller) requestOfAPIList(list warmers.Status) *prePullRequest {
	r := &prePullRequest{object: corev1.ObjectReference{Kind: apiListKind, Name: list.Name}}
	r.status.NodeSelector = list.PrePull.NodeSelector
	switch {
	case !c.mayPrePull(r):
	case list.State == warmers.Warming:
		c.keepJobs(r, nil)
	default:
		c.addJobs(r, jobTemplate{nodeSelector: list.PrePull.NodeSelector}, list.Images)
	}
	return r
}

// mayPrePull reports whether a request can have jobs now, and otherwise sets its state.
// A list of the API has no namespace to be allowed: only an administrator can send one.
func (c *Controller) mayPrePull(r *prePullRequest) bool {
	switch {
	case !c.PrePulls():
		r.setState(prepull.NoAgent, prepull.NotEnabled)
	case r.object.Kind != apiListKind && !slices.Contains(c.PrePullNamespaces, r.object.Namespace):
		r.setState(prepull.NotAllowed, "the administrator has not listed this namespace in nodeAgent.prePull.namespaces")
	case !c.prePullIsSynced():
		r.setState(prepull.Waiting, "the cluster's nodes and agents have yet to be read")
	default:
		return true
	}
	return false
}

// count sets the status from the nodes, unless the request has one already.
func (r *prePullRequest) count(nodes []waves.Node) {
	if r.status.State != "" {
		return
	}
	p := waves.Count(nodes, r.jobs)
	if r.withheld != "" {
		p.Waiting += p.Done // They still lack that image.
		p.Done = 0
	}
	r.status.Progress = p.Progress
	r.counted = true

	switch {
	case len(p.Failures) > 0:
		r.setState(prepull.NodeFailed, fmt.Sprintf("%s; %s: %s", p, p.Failures[0].Node, p.Failures[0].Detail))
	case r.withheld != "":
		r.setState(prepull.ImageWithheld, r.withheld)
	case p.WithoutAgent != "":
		r.setState(prepull.NoAgent, fmt.Sprintf("%s; no agent has reported from %s", p, p.WithoutAgent))
	case len(p.Last) > 0 && p.Done > 0:
		r.setState(prepull.Pulling, fmt.Sprintf("%s; the last are %s", p, strings.Join(p.Last, ", ")))
	case p.Done < p.Nodes:
		r.setState(prepull.Pulling, p.String())
	case p.Nodes == 0 && p.Skipped > 0:
		r.setState(prepull.NoNodes, "every selected node is cordoned or not ready")
	case p.Nodes == 0:
		r.setState(prepull.NoNodes,
			"no node with an agent fits the selector and is free of taints that the agent does not tolerate")
	case p.Tainted > 0:
		r.setState(prepull.Done, fmt.Sprintf("%s; %d left out for a taint that nodeAgent.tolerations lacks", p, p.Tainted))
	default:
		r.setState(prepull.Done, p.String())
	}
}

func (c *Controller) announceFailures(object corev1.ObjectReference, failures []prepull.Failure) {
	for _, f := range failures {
		message := fmt.Sprintf("%s on %s: %s", f.Reference, f.Node, f.Detail)
		c.client.Event(c.ctx, object, corev1.EventTypeWarning, "PrePullFailed", f.Node+f.Reference, message)
	}
}
