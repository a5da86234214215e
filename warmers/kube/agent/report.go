package agent

import (
	"context"
	"reflect"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// keepReporting writes the node's NodeMirror when the state changes, and never while it stays.
func (a *Agent) keepReporting(ctx context.Context) {
	stored := k8s.Watch(ctx, a.client, k8s.Query{Resource: k8s.NodeMirrors, Name: a.Node}, k8s.NodeReportOf, func() {})
	var tried k8s.NodeReport
	var again time.Time
	for pause.For(ctx, a.every.poll) {
		n, known := a.thisNode()
		report := a.report()
		// Until the first proof, what the previous agent reported is the better guess.
		if !known || !stored.Synced() || report.State == string(starting) {
			continue
		}
		isStored := reflect.DeepEqual(stored.Items(), []k8s.NodeReport{report})
		// The write may have failed, or the mirror may hold the agent to be gone and have written over it.
		tooSoon := reflect.DeepEqual(report, tried) && time.Now().Before(again)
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
	if e := a.entries.Load(); e != nil {
		report.Registries = e.mirrored
		report.Bypassing = e.bypassing
	}
	return report
}
