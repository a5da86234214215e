package server

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// newTracer returns nil unless the standard variables ask for traces.
func newTracer(ctx context.Context) (trace.Tracer, func(context.Context) error, error) {
	chosen := os.Getenv("OTEL_TRACES_EXPORTER")
	endpoint := cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT"))
	asked := chosen != "" || endpoint != ""
	disabled := chosen == "none" || strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true")
	if !asked || disabled {
		return nil, func(context.Context) error { return nil }, nil
	}

	var exporter sdktrace.SpanExporter
	var err error
	protocol := cmp.Or(
		os.Getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"),
		os.Getenv("OTEL_EXPORTER_OTLP_PROTOCOL"),
		"http/protobuf",
	)
	switch {
	case chosen != "" && chosen != "otlp":
		err = fmt.Errorf("OTEL_TRACES_EXPORTER must be otlp or none, not %q", chosen)
	case protocol == "grpc":
		exporter, err = otlptracegrpc.New(ctx)
	case protocol == "http/protobuf":
		exporter, err = otlptracehttp.New(ctx)
	default:
		err = fmt.Errorf("the OTLP protocol must be grpc or http/protobuf, not %q", protocol)
	}
	if err != nil {
		return nil, nil, err
	}

	identity, err := resource.New(ctx,
		resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", "larder"), attribute.String("service.version", Version())),
		resource.WithFromEnv(),
	)
	if err != nil {
		return nil, nil, err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(identity))
	return provider.Tracer("larder"), provider.Shutdown, nil
}
