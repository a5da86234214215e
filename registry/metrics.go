package registry

import (
	"errors"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/larder/larder/registry/mirror"
)

type metrics struct {
	requests, bytes metric.Int64Counter
	waits           metric.Float64Histogram

	// Building an attribute set costs more than the rest of a hit.
	mu     sync.RWMutex
	labels map[series][]metric.AddOption
}

type series struct {
	upstream, result string
	kind             routeKind
}

func newMetrics(meter metric.Meter) (*metrics, error) {
	if meter == nil {
		meter = noop.Meter{}
	}
	m := &metrics{labels: map[series][]metric.AddOption{}}
	var errs [3]error
	m.requests, errs[0] = meter.Int64Counter("larder_requests",
		metric.WithDescription("Pull requests, by result: hit, miss, stale or a cause of failure."))
	m.bytes, errs[1] = meter.Int64Counter("larder_served_bytes", metric.WithDescription("Body bytes sent to clients."))
	m.waits, errs[2] = meter.Float64Histogram("larder_miss_wait_seconds",
		metric.WithDescription("Time to the headers, for requests that were not hits."),
		metric.WithExplicitBucketBoundaries(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10))
	return m, errors.Join(errs[:]...)
}

func (m *metrics) record(p *pull, result string) {
	labels := m.labelsOf(series{upstream: p.upstream, kind: p.route.kind, result: result})
	m.requests.Add(p.ctx, 1, labels...)
	if p.sent > 0 {
		m.bytes.Add(p.ctx, p.sent, labels...)
	}
	if p.outcome != mirror.Hit {
		m.waits.Record(p.ctx, p.waited.Seconds(), metric.WithAttributes(attribute.String("upstream", p.upstream)))
	}
}

func (m *metrics) labelsOf(s series) []metric.AddOption {
	m.mu.RLock()
	labels := m.labels[s]
	m.mu.RUnlock()
	if labels == nil {
		labels = []metric.AddOption{metric.WithAttributes(
			attribute.String("upstream", s.upstream),
			attribute.String("kind", string(s.kind)),
			attribute.String("result", s.result),
		)}
		m.mu.Lock()
		m.labels[s] = labels
		m.mu.Unlock()
	}
	return labels
}
