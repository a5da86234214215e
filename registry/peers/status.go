package peers

import (
	"errors"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/internal/observe"
)

// Status is what this replica sees of the fleet.
type Status struct {
	// Redis and ObjectStore are "ok", or say what is wrong. Each is empty if it is not configured.
	Redis       string    `json:"redis,omitempty"`
	ObjectStore string    `json:"objectStore,omitempty"`
	Replicas    []Replica `json:"replicas"`
	// ObjectStoreURL is without its options.
	ObjectStoreURL string `json:"objectStoreURL,omitempty"`
}

// Replica is a live member of the fleet.
type Replica struct {
	URL       string `json:"url"`
	Answering bool   `json:"answering"`
}

// Status reports from memory, with this replica first.
func (f *Fleet) Status() Status {
	status := Status{Replicas: []Replica{{URL: f.Self, Answering: true}}}
	answering := f.Answering()
	for _, url := range f.Peers() {
		status.Replicas = append(status.Replicas, Replica{URL: url, Answering: slices.Contains(answering, url)})
	}
	if f.Redis != nil {
		status.Redis = f.Redis.Health()
	}
	if f.Bucket != nil {
		status.ObjectStoreURL = f.Bucket.Location()
		status.ObjectStore = "ok"
		if err := f.Bucket.Err(); err != nil {
			status.ObjectStore = err.Error()
		}
	}
	return status
}

type metrics struct{ copied, wrong metric.Int64Counter }

func sourceLabel(source string) metric.AddOption {
	return metric.WithAttributes(attribute.String("source", source))
}

func (f *Fleet) addMetrics() error {
	var copiedErr, wrongErr error
	f.metrics.copied, copiedErr = f.Meter.Int64Counter("larder_copied_bytes",
		metric.WithDescription("Bytes read from peers and the object store."))
	f.metrics.wrong, wrongErr = f.Meter.Int64Counter("larder_wrong_copies",
		metric.WithDescription("Copies whose bytes did not match their digest."))

	set := observe.From(f.Meter, func() *Fleet { return f })
	if f.Redis != nil {
		set.Gauge("larder_replicas", "Live replicas that answer this one, itself included.",
			func(f *Fleet) int64 { return int64(1 + len(f.Answering())) })
		set.Gauge("larder_redis_up", "1 while Redis answers.",
			func(f *Fleet) int64 { return observe.OneIf(f.Redis.Up()) })
		set.Counter("larder_redis_commands", "Round trips to Redis.",
			func(f *Fleet) int64 { return f.Redis.Commands() })
	}
	if f.Bucket != nil {
		set.Gauge("larder_object_store_up", "1 while the object store answers.",
			func(f *Fleet) int64 { return observe.OneIf(f.Bucket.Err() == nil) })
		set.Gauge("larder_object_store_used_bytes", "Size of the object store at this replica's last sweep.",
			func(f *Fleet) int64 { return f.uploader.Used() })
		set.Gauge("larder_object_store_waiting", "Uploads that are queued.",
			func(f *Fleet) int64 { return f.uploader.Waiting() })
	}
	return errors.Join(copiedErr, wrongErr, set.Err())
}
