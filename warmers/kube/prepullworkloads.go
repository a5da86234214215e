package kube

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/preflight"
)

// prePullAnnotation, with the value "true", has a workload's images put onto the nodes that could run it.
const prePullAnnotation = "larder.dev/pre-pull"

// prePullAnnotationOf looks at a workload, and then at its pod's template, whose spec is at the path.
func prePullAnnotationOf(object *unstructured.Unstructured, podSpec []string) string {
	if value, has := object.GetAnnotations()[prePullAnnotation]; has {
		return value
	}
	path := slices.Concat(podSpec[:len(podSpec)-1], []string{"metadata", "annotations", prePullAnnotation})
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}

func (c *Controller) requestsOfWorkloads(statuses map[warmers.Key]warmers.Status) (requests []*prePullRequest) {
	for _, p := range c.pullers {
		wanted, err := strconv.ParseBool(p.prePull)
		if p.prePull == "" || err == nil && !wanted {
			continue
		}
		r := &prePullRequest{object: p.object}
		requests = append(requests, r)
		switch {
		case err != nil:
			cause := fmt.Sprintf(`%s must be "true" or "false", not %.50q`, prePullAnnotation, p.prePull)
			r.setState(prepull.NotAllowed, cause)
		case !c.mayPrePull(r):
		case !p.selected:
			r.setState(prepull.NotAllowed, "discovery's selectors leave the workload out, so its images are not warmed")
		default:
			c.addJobsOfWorkload(r, p, statuses)
		}
	}
	return requests
}

func (c *Controller) addJobsOfWorkload(r *prePullRequest, p puller, statuses map[warmers.Key]warmers.Status) {
	var images []warmers.ImageStatus
	for _, m := range p.images {
		isListed := func(image warmers.ImageStatus) bool { return image.Reference == m.Reference }
		if m.unused || slices.ContainsFunc(images, isListed) {
			continue
		}
		image := c.statusForPrePull(p.group, m, statuses)
		if image.State == "" || image.State == warmers.Warming {
			c.keepJobs(r, &p.placement)
			return
		}
		images = append(images, image)
	}
	c.addJobs(r, jobTemplate{pod: &p.placement, pullSecrets: p.secretNames()}, images)
}

// statusForPrePull has no state while the image has yet to reach its discovered list.
func (c *Controller) statusForPrePull(g group, m mention, statuses map[warmers.Key]warmers.Status) warmers.ImageStatus {
	failed := func(verdict preflight.Verdict, detail string) warmers.ImageStatus {
		result := preflight.Result{Reference: m.Reference, Verdict: verdict, Detail: detail}
		return warmers.ImageStatus{Result: result, State: warmers.Failed}
	}
	key := imageOf{g, m.Reference}.key(warmers.FromCluster)
	status, listed := imageStatus(statuses[key], m.Reference)
	notMirrored := c.whyNotMirrored(m)
	switch {
	case m.Invalid != "":
		return failed(preflight.InvalidReference, m.Invalid)
	case ruleIn(notMirrored) != "":
		return failed(preflight.Denied, notMirrored.Error())
	case notMirrored != nil:
		return failed(preflight.NotMirrored, "its registry is not one of the mirror's upstreams")
	case !listed && c.refused[key] != nil:
		return failed(preflight.NoSpace, c.refused[key].Error())
	}
	return status
}

// announceWorkloadPrePulls makes Events, since a workload has no status of Larder's.
func (c *Controller) announceWorkloadPrePulls(plan *prePullPlan) {
	for _, r := range plan.workloads {
		switch r.status.State {
		case prepull.Waiting, prepull.Pulling:
		case prepull.Done:
			c.announcePrePulled(r)
		case prepull.NodeFailed:
			c.announceFailures(r.object, r.status.Failures)
		case prepull.NoAgent:
			if !r.counted { // Otherwise a node has just joined, or its NodeMirror has the cause.
				c.announceNotPrePulled(r)
			}
		default:
			c.announceNotPrePulled(r)
		}
	}
}

// announcePrePulled says so once for each set of images.
func (c *Controller) announcePrePulled(r *prePullRequest) {
	var ids []string
	for _, job := range r.jobs {
		ids = append(ids, job.ID)
	}
	topic := strings.Join(ids, " ")
	if last, _ := c.announcedPrePulls.Get(r.object.UID); last != topic {
		c.announcedPrePulls.Add(r.object.UID, topic)
		c.client.Event(c.ctx, r.object, corev1.EventTypeNormal, "PrePulled", topic, r.status.Detail)
	}
}

func (c *Controller) announceNotPrePulled(r *prePullRequest) {
	c.client.Event(c.ctx, r.object, corev1.EventTypeWarning, "NotPrePulled", r.status.Detail, r.status.Detail)
}

// addTo gives the report's workloads their progress.
func (p *prePullPlan) addTo(report *coverage.Report) {
	statuses := map[corev1.ObjectReference]*prepull.Status{}
	for _, r := range p.workloads {
		statuses[corev1.ObjectReference{Kind: r.object.Kind, Namespace: r.object.Namespace, Name: r.object.Name}] = &r.status
	}
	for i, w := range report.Workloads {
		report.Workloads[i].PrePull = statuses[corev1.ObjectReference{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name}]
	}
}
