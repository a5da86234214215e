package server

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"github.com/go-logr/logr/funcr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// newTracer returns nil unless the standard variables ask for traces. No value of theirs keeps the server from starting.
func newTracer(ctx context.Context, log *slog.Logger) (tracer trace.Tracer, flush func(context.Context) error) {
	nothingToFlush := func(context.Context) error { return nil }
	env := otelEnvironment{log: log}
	if !tracesAreWanted(env) {
		return nil, nothingToFlush
	}
	logSDKProblems(log)
	env.checkSDKVariables()
	// Larder always reads W3C trace context. Baggage is in the default list, and so gets no warning.
	env.choices("OTEL_PROPAGATORS", "tracecontext", "baggage")

	exporter, err := newSpanExporter(ctx, env)
	if err != nil {
		log.Warn("traces are off, because the OTEL_EXPORTER_OTLP_* variables cannot be used", "cause", err)
		return nil, nothingToFlush
	}
	identity, err := resource.New(ctx,
		resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", "larder"), attribute.String("service.version", Version())),
		resource.WithFromEnv(),
	)
	if err != nil { // The attributes that could be read are still returned.
		log.Warn("traces lack some resource attributes", "cause", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(identity))
	return provider.Tracer("larder"), provider.Shutdown
}

func tracesAreWanted(env otelEnvironment) bool {
	if env.boolean("OTEL_SDK_DISABLED") {
		return false
	}
	exporters := env.choices("OTEL_TRACES_EXPORTER", "otlp", "none")
	if slices.Contains(exporters, "none") {
		if slices.Contains(exporters, "otlp") {
			env.warn("OTEL_TRACES_EXPORTER", "otlp", "none by itself, or a list without it")
		}
		return false
	}
	endpoint := cmp.Or(otelValue("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), otelValue("OTEL_EXPORTER_OTLP_ENDPOINT"))
	return len(exporters) > 0 || endpoint != ""
}

func newSpanExporter(ctx context.Context, env otelEnvironment) (sdktrace.SpanExporter, error) {
	protocols := []string{"http/protobuf", "http/json", "grpc"}
	protocol := cmp.Or(
		env.choice("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocols...),
		env.choice("OTEL_EXPORTER_OTLP_PROTOCOL", protocols...),
	)
	if protocol == "grpc" {
		return otlptracegrpc.New(ctx)
	}
	// This exporter chooses protobuf or JSON by both variables, and would complain of a grpc that is overridden.
	env.set("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	return otlptracehttp.New(ctx)
}

// logSDKProblems takes over the SDK's reports, which would go to standard error in a format of their own.
// The SDK has one destination for the whole process.
func logSDKProblems(log *slog.Logger) {
	const message = "OpenTelemetry reports a problem"
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		log.Warn(message, "cause", err)
	}))
	const warningsAndErrors = 1
	otel.SetLogger(funcr.New(func(_, report string) {
		log.Warn(message, "cause", report)
	}, funcr.Options{Verbosity: warningsAndErrors}))
}
