package kube

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/preflight"
)

// maxListed bounds the images and nodes that a status names.
const maxListed = 50

// maxDetail bounds each text in a status.
const maxDetail = 2000

type warmListStatus struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
	Images             int                `json:"images"`
	Warm               int                `json:"warm"`
	Broken             int                `json:"broken"`
	Problems           []problem          `json:"problems,omitempty"`
	Patterns           []patternStatus    `json:"patterns,omitempty"`
	PrePull            *prepull.Progress  `json:"prePull,omitempty"`
}

// patternStatus leaves out the time of the listing, which would take steady writes.
type patternStatus struct {
	Pattern string            `json:"pattern"`
	Tags    []string          `json:"tags,omitempty"`
	Verdict preflight.Verdict `json:"verdict,omitempty"`
	Detail  string            `json:"detail,omitempty"`
}

func patternStatusesOf(list warmers.Status) (all []patternStatus) {
	for _, p := range list.Patterns {
		status := patternStatus{Pattern: p.String(), Verdict: p.Verdict, Detail: fmt.Sprintf("%.*s", maxDetail, p.Detail)}
		status.Tags = append(status.Tags, p.Tags[:min(len(p.Tags), maxListed)]...)
		all = append(all, status)
	}
	return all
}

type problem struct {
	Reference string            `json:"reference"`
	State     warmers.State     `json:"state"`
	Verdict   preflight.Verdict `json:"verdict,omitempty"`
	Detail    string            `json:"detail,omitempty"`
}

func (p problem) String() string { return fmt.Sprintf("%s: %s: %s", p.Reference, p.Verdict, p.Detail) }

func (c *Controller) reportOnDeclarations(all []declaration, statuses map[warmers.Key]warmers.Status, plan *prePullPlan) {
	for _, d := range all {
		list := statuses[d.key]
		cause := cmp.Or(d.unusable, c.refused[d.key])
		if cause == nil && !c.listMatches(d, list.Revision) {
			continue // The loop has yet to see this generation.
		}
		status := statusOf(d, list, cause)
		status.setPrePull(plan.lists[d.key])
		if c.scaledToZero() {
			status.stop()
		}
		c.writeStatus(d, status)
		c.resumeIncidents(d)
		for _, image := range list.Images {
			c.announceRecovery(d.object, image)
			c.announceMove(d.object, image)
		}
		c.recordEvents(d, list.Revision, status)
	}
}

func statusOf(d declaration, list warmers.Status, cause error) warmListStatus {
	s := warmListStatus{
		ObservedGeneration: d.generation,
		Conditions:         slices.Clone(d.status.Conditions),
		Images:             len(list.Images),
		Patterns:           patternStatusesOf(list),
	}
	for _, image := range list.Images {
		if image.State == warmers.Warm {
			s.Warm++
		}
		if image.Verdict.Broken() {
			s.Broken++
		}
		if (image.State == warmers.Failed || image.Verdict.Broken()) && len(s.Problems) < maxListed {
			s.Problems = append(s.Problems, problem{
				Reference: image.Reference,
				State:     image.State,
				Verdict:   image.Verdict,
				Detail:    image.Detail,
			})
		}
	}
	switch {
	case cause != nil:
		s.set("Ready", false, "Invalid", cause.Error())
	case list.State == warmers.Ready:
		s.set("Ready", true, "Warm", "every image pulls with its upstream off; "+seeCoverage)
	case list.State == warmers.Failed:
		s.set("Ready", false, "Failed", list.Detail)
	default:
		s.set("Ready", false, "Warming", cmp.Or(list.Detail, "not every image has had its attempt"))
	}
	return s
}

// setPrePull takes nil for a list that asks for none.
func (s *warmListStatus) setPrePull(request *prePullRequest) {
	if request == nil {
		meta.RemoveStatusCondition(&s.Conditions, "PrePulled")
		return
	}
	status := request.status
	s.set("PrePulled", status.State == prepull.Done, string(status.State), status.Detail)
	if request.counted {
		s.PrePull = &status.Progress
	}
}

// seeCoverage stands in for a time in each list, which would take steady writes.
const seeCoverage = "kubectl get coverage shows when Larder last confirmed this"

// stop withdraws the word "ready", which nobody will be left to keep true.
func (s *warmListStatus) stop() { s.set("Ready", false, "Stopped", "Larder is scaled to zero") }

func (s *warmListStatus) set(condition string, holds bool, reason, message string) {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&s.Conditions, metav1.Condition{
		Type:               condition,
		Status:             status,
		Reason:             reason,
		Message:            fmt.Sprintf("%.*s", maxDetail, message),
		ObservedGeneration: s.ObservedGeneration,
	})
}

// writeStatus writes a WarmList's status if it has changed. Other kinds of object have none.
func (c *Controller) writeStatus(d declaration, status warmListStatus) {
	if d.object.Kind != "WarmList" || reflect.DeepEqual(status, d.status) {
		return
	}
	sameObject := k8s.Expect("/metadata/uid", d.object.UID)
	err := c.client.Patch(c.ctx, warmLists, d.object.Namespace, d.object.Name, sameObject, k8s.Set("/status", status))
	if err != nil && !apierrors.IsNotFound(err) && c.ctx.Err() == nil {
		c.Log.Warn("a WarmList's status could not be written", "list", d.object.Name, "cause", err)
		c.statusErr = err
		c.reportSoon()
	}
}

func (c *Controller) recordEvents(d declaration, revision int64, status warmListStatus) {
	warn := func(reason, topic, message string) {
		c.client.Event(c.ctx, d.object, corev1.EventTypeWarning, reason, topic, message)
	}
	for _, p := range status.Problems {
		if p.Verdict.Broken() {
			c.announceBroken(d.object, p.Reference, string(p.Verdict), p.String())
		} else {
			warn("ImageNotHeld", p.Reference+string(p.Verdict), p.String())
		}
	}
	for _, p := range status.Patterns {
		if p.Verdict != "" && len(p.Tags) == 0 {
			warn("PatternEmpty", p.Pattern+string(p.Verdict), fmt.Sprintf("%s: %s: %s", p.Pattern, p.Verdict, p.Detail))
		}
	}
	if status.PrePull != nil {
		c.announceFailures(d.object, status.PrePull.Failures)
	}

	ready := meta.FindStatusCondition(status.Conditions, "Ready")
	switch {
	case ready.Reason == "Invalid":
		warn("Invalid", ready.Message, ready.Message+"; any earlier version of the list stays in force")
	case ready.Status == metav1.ConditionTrue:
		// Unlike a warning, this is not worth saying again each hour.
		if last, _ := c.announced.Get(d.object.UID); last != revision {
			c.announced.Add(d.object.UID, revision)
			message := fmt.Sprintf("all %d images are cached", status.Images)
			c.client.Event(c.ctx, d.object, corev1.EventTypeNormal, "Warm", fmt.Sprint(revision), message)
		}
	}
}
