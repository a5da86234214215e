package server

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/pflag"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/observe"
	"github.com/larder/larder/storage"
)

type logSettings struct {
	LogLevel  slog.Level
	LogFormat string
}

func (s *logSettings) addLogFlags(flags *pflag.FlagSet) {
	flags.TextVar(&s.LogLevel, "log-level", slog.LevelInfo,
		"lowest `level` to log: debug, which logs every request, info, warn or error")
	flags.StringVar(&s.LogFormat, "log-format", "text", "log `format`: text or json")
}

func (s *logSettings) checkLogging() error {
	if s.LogFormat != "text" && s.LogFormat != "json" {
		return fmt.Errorf("--log-format must be text or json, not %q", s.LogFormat)
	}
	return nil
}

func (s *logSettings) newLogger(out io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: s.LogLevel, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Value.Kind() == slog.KindAny {
			return slog.String(a.Key, a.Value.String()) // The same text in either format.
		}
		return a
	}}
	if s.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}

// The most series that one metric may have. The SDK folds any more into a single overflow series.
const (
	maxSeries = 2000
	// maxListSeries covers 1,000 declared and 1,000 discovered lists, each with images in every state and verdict.
	maxListSeries = 100_000
)

// meters create the metrics that one handler serves.
type meters struct {
	general metric.Meter
	lists   metric.Meter // for the metrics that have series for each warm list
	handler http.Handler
}

func newMeters() (m meters, err error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})

	m.general, err = newMeter(registry, maxSeries)
	if err != nil {
		return meters{}, err
	}
	m.lists, err = newMeter(registry, maxListSeries)
	if err != nil {
		return meters{}, err
	}

	_, err = m.general.Int64ObservableCounter("larder_panics",
		metric.WithDescription("Background tasks that panicked."),
		metric.WithInt64Callback(func(_ context.Context, observer metric.Int64Observer) error {
			observer.Observe(background.Panics())
			return nil
		}))
	return m, err
}

// newMeter makes a provider for each meter, since the SDK sets the limit for a whole provider.
func newMeter(registry prometheus.Registerer, seriesLimit int) (metric.Meter, error) {
	exporter, err := otelprometheus.New(
		otelprometheus.WithRegisterer(registry),
		otelprometheus.WithoutScopeInfo(),
		otelprometheus.WithoutTargetInfo(),
	)
	if err != nil {
		return nil, err
	}
	provider := sdkmetric.NewMeterProvider(
		sdkmetric.WithReader(exporter),
		sdkmetric.WithExemplarFilter(exemplar.AlwaysOffFilter),
		sdkmetric.WithCardinalityLimit(seriesLimit),
	)
	return provider.Meter("larder"), nil
}

func observeStore(meter metric.Meter, store *storage.Store) error {
	set := observe.From(meter, store.Usage)
	set.Gauge("larder_store_limit_bytes", "The size limit.", func(u storage.Usage) int64 { return u.Limit })
	set.Gauge("larder_store_used_bytes", "Space taken by content, downloads and records.", storage.Usage.Used)
	set.Gauge("larder_store_pinned_bytes", "Space taken by content that cannot be evicted.",
		func(u storage.Usage) int64 { return u.Pinned })
	set.Gauge("larder_store_downloading_bytes", "Space reserved for downloads under way.",
		func(u storage.Usage) int64 { return u.Reserved })
	set.Gauge("larder_store_blobs", "Manifests and blobs stored.",
		func(u storage.Usage) int64 { return int64(u.Blobs) })
	set.Gauge("larder_store_read_only", "1 while the data folder cannot be written.",
		func(u storage.Usage) int64 { return observe.OneIf(u.ReadOnly) })
	set.Gauge("larder_store_records_damaged", "1 after a damaged records.db was replaced, until it is removed.",
		func(u storage.Usage) int64 { return observe.OneIf(u.RecordsDamaged) })
	set.Counter("larder_store_evictions", "Manifests and blobs evicted.",
		func(u storage.Usage) int64 { return u.Evictions })
	set.Counter("larder_store_evicted_bytes", "Bytes evicted.", func(u storage.Usage) int64 { return u.EvictedBytes })
	set.Counter("larder_store_damaged", "Files found missing or damaged, and dropped.",
		func(u storage.Usage) int64 { return u.Damaged })
	set.Counter("larder_store_verified_bytes", "Stored bytes hashed again, as by the scrub.",
		func(u storage.Usage) int64 { return u.VerifiedBytes })
	set.Counter("larder_store_disk_faults", "Writes to the data folder that failed.",
		func(u storage.Usage) int64 { return u.DiskFaults })
	return set.Err()
}
