package kube

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/internal/observe"
)

// emit gives the value of one series.
type emit func(value int64, labels ...attribute.KeyValue)

func (c *Controller) observe() error {
	gauge := func(name, help string, series func(emit)) error {
		_, err := c.Meter.Int64ObservableGauge(name, metric.WithDescription(help),
			metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
				series(func(value int64, labels ...attribute.KeyValue) {
					o.Observe(value, metric.WithAttributes(labels...))
				})
				return nil
			}))
		return err
	}
	return errors.Join(
		gauge("larder_workloads_with_broken_images",
			"Discovered workloads with an image that is broken upstream.", c.emitBroken),
		gauge("larder_nodes", "Nodes, by whether they pull through the mirror and why not.", c.emitNodes),
		gauge("larder_workloads", "Workloads, by whether they would start with their registries down.", c.emitWorkloads),
		gauge("larder_workloads_at_risk", "Workloads that would not start with their registries down.", c.emitRisks),
		gauge("larder_prepull_nodes", "Nodes of each list or workload that is pre-pulled, by state.", c.emitPrePulls),
		gauge("larder_webhook_called", "1 if the API server calls the webhook, and 0 if it does not.", c.emitWebhook),
	)
}

func (c *Controller) emitBroken(series emit) {
	for namespace, count := range *c.affected.Load() {
		series(count, attribute.String("workload_namespace", namespace))
	}
}

func (c *Controller) emitNodes(series emit) {
	counts := map[string]int64{}
	for _, node := range c.Coverage().Nodes {
		counts[node.State]++
	}
	for state, count := range counts {
		series(count, attribute.String("state", state))
	}
}

func (c *Controller) emitWorkloads(series emit) {
	summary := c.Coverage().Summary
	series(int64(summary.WorkloadsProtected), attribute.String("state", "protected"))
	series(int64(summary.Workloads-summary.WorkloadsProtected), attribute.String("state", "at-risk"))
}

// emitRisks counts a workload once under each of its causes.
func (c *Controller) emitRisks(series emit) {
	type labels struct{ namespace, cause string }
	counts := map[labels]int64{}
	for _, w := range c.Coverage().Workloads {
		causes := map[string]bool{}
		for _, risk := range w.Risks {
			causes[string(risk.Cause)] = true
		}
		for cause := range causes {
			counts[labels{w.Namespace, cause}]++
		}
	}
	for l, count := range counts {
		series(count, attribute.String("workload_namespace", l.namespace), attribute.String("cause", l.cause))
	}
}

func (c *Controller) emitPrePulls(series emit) {
	plan := c.prePulls.Load()
	if plan == nil {
		return
	}
	for _, request := range plan.requests {
		p := request.status.Progress
		counts := map[string]int{
			"done": p.Done, "pulling": p.Pulling, "waiting": p.Waiting, "failed": p.Failed, "skipped": p.Skipped,
		}
		for state, count := range counts {
			series(int64(count),
				attribute.String("kind", request.object.Kind),
				attribute.String("object_namespace", request.object.Namespace),
				attribute.String("name", request.object.Name),
				attribute.String("state", state))
		}
	}
}

func (c *Controller) emitWebhook(series emit) {
	if state := *c.webhookState.Load(); state != "" {
		series(observe.OneIf(state == webhookCalled))
	}
}
