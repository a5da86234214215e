package registry

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/larder/larder/registry/mirror"
)

// metrics counts requests itself, and the SDK reads the counts at each scrape. Its own counters would cost every hit more.
type metrics struct {
	waits metric.Float64Histogram

	mu     sync.RWMutex
	totals map[series]*totals
}

type totals struct{ requests, bytes atomic.Int64 }

type series struct {
	upstream, result string
	kind             routeKind
}

func newMetrics(meter metric.Meter) (*metrics, error) {
	if meter == nil {
		meter = noop.Meter{}
	}
	m := &metrics{totals: map[series]*totals{}}
	var errs [3]error
	_, errs[0] = meter.Int64ObservableCounter("larder_requests",
		metric.WithDescription("Pull requests, by result: hit, miss, stale or a cause of failure."),
		m.observe(func(t *totals) int64 { return t.requests.Load() }))
	_, errs[1] = meter.Int64ObservableCounter("larder_served_bytes",
		metric.WithDescription("Body bytes sent to clients."),
		m.observe(func(t *totals) int64 { return t.bytes.Load() }))
	m.waits, errs[2] = meter.Float64Histogram("larder_miss_wait_seconds",
		metric.WithDescription("Time to the headers, for requests that were not hits."),
		metric.WithExplicitBucketBoundaries(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10))
	return m, errors.Join(errs[:]...)
}

func (m *metrics) record(p *pull, result string) {
	t := m.totalsOf(series{upstream: p.upstream, kind: p.route.kind, result: result})
	t.requests.Add(1)
	t.bytes.Add(p.sent)
	if p.outcome != mirror.Hit {
		m.waits.Record(p.ctx, p.waited.Seconds(), metric.WithAttributes(attribute.String("upstream", p.upstream)))
	}
}

func (m *metrics) totalsOf(s series) *totals {
	m.mu.RLock()
	t := m.totals[s]
	m.mu.RUnlock()
	if t != nil {
		return t
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.totals[s] == nil {
		m.totals[s] = &totals{}
	}
	return m.totals[s]
}

// observe reports one count of each series, unless it is 0.
func (m *metrics) observe(count func(*totals) int64) metric.Int64ObservableOption {
	return metric.WithInt64Callback(func(_ context.Context, observer metric.Int64Observer) error {
		m.mu.RLock()
		all := maps.Clone(m.totals)
		m.mu.RUnlock()
		for s, t := range all {
			if n := count(t); n > 0 {
				observer.Observe(n, metric.WithAttributes(
					attribute.String("upstream", s.upstream),
					attribute.String("kind", string(s.kind)),
					attribute.String("result", s.result),
				))
			}
		}
		return nil
	})
}
