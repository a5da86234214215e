package peers

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Status is what this replica sees of the fleet.
type Status struct {
	// Redis and ObjectStore are "ok", or say what is wrong. Each is empty if it is not configured.
	Redis       string    `json:"redis,omitempty"`
	ObjectStore string    `json:"objectStore,omitempty"`
	Replicas    []Replica `json:"replicas"`
}

// Replica is a live member of the fleet.
type Replica struct {
	URL       string `json:"url"`
	Answering bool   `json:"answering"`
}

// Status reports from memory, with this replica first.
func (f *Fleet) Status() Status {
	status, answering := Status{Replicas: []Replica{{URL: f.Self, Answering: true}}}, f.Answering()
	for _, url := range f.Peers() {
		status.Replicas = append(status.Replicas, Replica{URL: url, Answering: slices.Contains(answering, url)})
	}
	if f.Redis != nil {
		status.Redis = f.Redis.Health()
	}
	if err := f.Bucket.Err(); err == nil {
		status.ObjectStore = "ok"
	} else if f.Bucket != nil {
		status.ObjectStore = err.Error()
	}
	return status
}

type metrics struct{ copied, wrong metric.Int64Counter }

func sourceLabel(source string) metric.AddOption {
	return metric.WithAttributes(attribute.String("source", source))
}

func (f *Fleet) observe() error {
	errs := make([]error, 2)
	f.metrics.copied, errs[0] = f.Meter.Int64Counter("larder_copied_bytes", metric.WithDescription("Bytes read from peers and the object store."))
	f.metrics.wrong, errs[1] = f.Meter.Int64Counter("larder_wrong_copies", metric.WithDescription("Copies whose bytes did not match their digest."))
	read := func(value func() int64) metric.Int64ObservableOption {
		return metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error { o.Observe(value()); return nil })
	}
	gauge := func(name, help string, value func() int64) {
		_, err := f.Meter.Int64ObservableGauge(name, metric.WithDescription(help), read(value))
		errs = append(errs, err)
	}
	if f.Redis != nil {
		gauge("larder_replicas", "Live replicas that answer this one, itself included.", func() int64 { return int64(1 + len(f.Answering())) })
		gauge("larder_redis_up", "1 while Redis answers.", func() int64 { return oneIf(f.Redis.Up()) })
		_, err := f.Meter.Int64ObservableCounter("larder_redis_commands", metric.WithDescription("Round trips to Redis."), read(f.Redis.Commands))
		errs = append(errs, err)
	}
	if f.Bucket != nil {
		gauge("larder_object_store_up", "1 while the object store answers.", func() int64 { return oneIf(f.Bucket.Err() == nil) })
		gauge("larder_object_store_used_bytes", "Size of the object store at this replica's last sweep.", f.shelf.used.Load)
		gauge("larder_object_store_waiting", "Uploads that are queued.", func() int64 { return int64(len(f.shelf.waiting)) })
	}
	return errors.Join(errs...)
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
