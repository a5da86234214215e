package agent

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// keepReporting writes the node's NodeMirror when the state changes, and confirms it now and then.
func (a *Agent) keepReporting(ctx context.Context) {
	view := k8s.Watch(ctx, a.client, k8s.Query{Resource: k8s.NodeMirrors, Name: a.Node}, k8s.NodeReportOf, func() {})
	var tried k8s.NodeReport
	var again time.Time
	for pause.For(ctx, a.every.poll) {
		n, known := a.thisNode()
		report := a.report()
		// Until the first proof, the previous agent's report is the better guess. A node that is not ready is the server's.
		if !known || !view.Synced() || report.State == string(starting) || n.placement.NotReady {
			continue
		}
		stored := view.Get(a.Node)
		isStored := report.Same(stored) && time.Since(stored.Confirmed.Time) < k8s.ConfirmEvery
		// The write may have failed, or the server may hold the agent to be gone and have written over it.
		tooSoon := report.Same(tried) && time.Now().Before(again)
		if isStored || tooSoon {
			continue
		}
		tried = report
		again = time.Now().Add(a.every.retryProof)
		if err := a.client.PutNodeReport(ctx, n.reference, report); err != nil && ctx.Err() == nil {
			a.Log.Warn("the node's state could not be reported", "cause", err)
		}
	}
}

func (a *Agent) report() k8s.NodeReport {
	c := a.condition.Load()
	report := k8s.NodeReport{Node: a.Node, State: string(c.state), Message: c.message, Fix: c.fix, FromAgent: true}
	report.Confirmed = metav1.Now()
	if e := a.entries.Load(); e != nil {
		report.Registries = e.mirrored
		report.Bypassing = e.bypassing
		report.Spegel = a.spegelUp.Load()
	}
	return report
}
