package upstream

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
)

type metrics struct {
	requests, failures, bytes, rejectedLogins metric.Int64Counter
	fetched                                   atomic.Int64
}

func newMetrics(meter metric.Meter, set *Set) (*metrics, error) {
	if meter == nil {
		meter = noop.Meter{}
	}
	var m metrics
	var errs [5]error
	m.requests, errs[0] = meter.Int64Counter("larder_upstream_requests",
		metric.WithDescription("Requests sent to upstreams and their token services."))
	m.failures, errs[1] = meter.Int64Counter("larder_upstream_failures",
		metric.WithDescription("Upstream calls that failed, by cause."))
	m.bytes, errs[2] = meter.Int64Counter("larder_fetched_bytes",
		metric.WithDescription("Bytes of manifests and blobs received from upstreams."))
	m.rejectedLogins, errs[3] = meter.Int64Counter("larder_upstream_rejected_logins",
		metric.WithDescription("Times that the mirror's credentials were rejected or could not be loaded."))
	_, errs[4] = meter.Int64ObservableGauge("larder_upstream_quota_remaining",
		metric.WithDescription("Manifest pulls left, as the upstream last stated."),
		metric.WithInt64Callback(func(_ context.Context, observer metric.Int64Observer) error {
			for _, o := range set.origins() {
				if quota := o.Quota(); quota != nil && time.Since(quota.seen) < time.Hour {
					observer.Observe(int64(quota.Remaining), o.attributes())
				}
			}
			return nil
		}))
	return &m, errors.Join(errs[:]...)
}

func (u *upstream) attributes(more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributes(append(more, attribute.String("upstream", u.label))...)
}

func (m *metrics) countRequest(ctx context.Context, u *upstream) {
	m.requests.Add(ctx, 1, u.attributes())
}

func (m *metrics) countRejectedLogin(ctx context.Context, u *upstream) {
	m.rejectedLogins.Add(ctx, 1, u.attributes())
}

func (m *metrics) countBytes(ctx context.Context, n int, labels metric.AddOption) {
	m.bytes.Add(ctx, int64(n), labels)
	m.fetched.Add(int64(n))
}

// Fetched is the bytes of manifests and blobs that all upstreams have sent.
func (s *Set) Fetched() int64 { return s.metrics.fetched.Load() }
