// Package agent runs on each node. It points containerd at the mirror while that
// answers, proves that the runtime uses it, and pre-pulls images.
package agent

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

func (a *Agent) liftStartupTaint(ctx context.Context) {
	isStartupTaint := func(t corev1.Taint) bool { return t.Key == a.StartupTaint }
	for a.StartupTaint != "" && pause.For(ctx, a.every.poll) {
		n, _ := a.thisNode()
		isProven := a.state() == proven
		due := isProven || time.Since(a.started) >= a.StartupTimeout
		if !due || !slices.ContainsFunc(n.taints, isStartupTaint) {
			continue
		}

		rest := slices.DeleteFunc(slices.Clone(n.taints), isStartupTaint)
		unchanged := k8s.Expect("/spec/taints", n.taints)
		err := a.client.Patch(ctx, k8s.Nodes, "", a.Node, unchanged, k8s.Set("/spec/taints", rest))
		if err != nil {
			a.Log.Warn("the start-up taint could not be removed", "cause", err)
			continue
		}
		if !isProven {
			const message = "the start-up taint was removed although pulls do not go through the mirror"
			a.warn(ctx, "StartupTimeout", "", message)
		}
	}
}
