package kube

import (
	"fmt"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// The cluster has one Coverage object. Its time says when Larder last looked at every list's status.
const (
	coverageKind = "Coverage"
	coverageName = "cluster"
	confirmEvery = 30 * time.Second

	stopped coverage.State = "Stopped"
)

var coverages = k8s.Resource{Group: "larder.dev", Version: "v1alpha1", Resource: "coverages"}

// coverageSummary is the report of the Coverage object.
type coverageSummary struct {
	coverage.Summary `json:",inline"`
	Confirmed        metav1.Time `json:"confirmed"`
	Webhook          string      `json:"webhook,omitempty"`
	Unknown          []string    `json:"unknown,omitempty"`
	// AtRisk has the first workloads that are, each with its first risk.
	AtRisk []workloadAtRisk `json:"atRisk,omitempty"`
}

type workloadAtRisk struct {
	Workload      string `json:"workload"`
	coverage.Risk `json:",inline"`
}

func (c *Controller) coverageSummary() coverageSummary {
	if c.scaledToZero() {
		return coverageSummary{Summary: coverage.Summary{State: stopped}}
	}
	report := c.Coverage()
	summary := coverageSummary{Summary: report.Summary, Webhook: *c.webhookState.Load(), Unknown: report.Unknown}
	for _, w := range report.Workloads {
		if !w.Protected && len(summary.AtRisk) < maxListed {
			risk := w.Risks[0]
			risk.Detail = fmt.Sprintf("%.*s", maxDetail, risk.Detail)
			summary.AtRisk = append(summary.AtRisk, workloadAtRisk{Workload: w.String(), Risk: risk})
		}
	}
	return summary
}

func (c *Controller) putCoverage(summary coverageSummary) error {
	summary.Confirmed = metav1.NewTime(*c.looped.Load())
	return k8s.PutReport(c.ctx, c.client, coverages, coverageKind, metav1.ObjectMeta{Name: coverageName}, summary)
}

// publishCoverage writes the Coverage object when it changes, and confirms it while it does not.
func (c *Controller) publishCoverage() {
	var last coverageSummary
	var due time.Time
	for pause.For(c.ctx, 2*c.loopEvery) {
		summary := c.coverageSummary()
		isCurrent := reflect.DeepEqual(summary, last) && time.Now().Before(due)
		if isCurrent || !c.writes() || c.looped.Load().IsZero() {
			continue
		}
		last = summary
		due = time.Now().Add(confirmEvery)
		if err := c.putCoverage(summary); err != nil && c.ctx.Err() == nil {
			c.Log.Warn("the Coverage object could not be written", "cause", err)
			due = time.Now().Add(c.upkeepEvery)
		}
	}
}

// nodeWritesPerRound leaves most of the client's rate to the rest, and keeps a round's states fresh.
const nodeWritesPerRound = 50

// publishNodes writes the NodeMirror of each node that has no agent to do so.
func (c *Controller) publishNodes() {
	for pause.For(c.ctx, 2*c.loopEvery) {
		if !c.writes() {
			continue
		}
		if err := c.putNodeReports(); err != nil && c.ctx.Err() == nil {
			c.Log.Warn("a NodeMirror could not be written", "cause", err)
			pause.For(c.ctx, c.upkeepEvery)
		}
	}
}

func (c *Controller) putNodeReports() error {
	written := 0
	for _, s := range c.assessment.Load().nodes {
		if s.HasAgent || s.Report.Same(c.views.install.nodeReports.Get(s.Node.Name())) {
			continue
		}
		node := corev1.ObjectReference{Name: s.Node.Name(), UID: s.Node.UID}
		err := c.client.PutNodeReport(c.ctx, node, s.Report)
		written++
		if err != nil || written == nodeWritesPerRound {
			return err
		}
	}
	return nil
}

// lastReportWithin leaves time for the rest of the shutdown.
const lastReportWithin = 8 * time.Second

// awaitLastReport lets a Larder that is scaled to zero say so on its objects before it ends.
func (c *Controller) awaitLastReport() {
	if !c.scaledToZero() {
		return
	}
	defer time.AfterFunc(lastReportWithin, c.stop).Stop()
	c.reportSoon()
	asked := time.Now()
	pause.Until(c.ctx, c.loopEvery/10, func() bool { return c.looped.Load().After(asked) })
	_ = c.putCoverage(c.coverageSummary()) // Its age shows in any case.
}
