package server

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

// setOTel sets variables, given as NAME=VALUE without the prefix OTEL_.
func setOTel(t *testing.T, variables ...string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv("OTEL_"+name, value)
	}
}

func clearOTel(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "") // newTracer may set it, and this has it restored.
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
}

// recordExports makes itself the endpoint, and collects the content type, encoding and body of each export.
func recordExports(t *testing.T) *rig.Buffer {
	exports := new(rig.Buffer)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(exports, r.Header.Get("Content-Type")+" "+r.Header.Get("Content-Encoding")+" ")
		_, _ = io.Copy(exports, r.Body)
	}))
	t.Cleanup(receiver.Close)
	clearOTel(t)
	setOTel(t, "EXPORTER_OTLP_ENDPOINT="+receiver.URL)
	return exports
}

// traceOnce exports a span named probe, if traces are on, and returns the log.
func traceOnce(t *testing.T) string {
	logs := new(rig.Buffer)
	tracer, flush := newTracer(t.Context(), slog.New(slog.NewTextHandler(logs, nil)))
	if tracer != nil {
		_, span := tracer.Start(t.Context(), "probe")
		span.End()
	}
	require.NoError(t, flush(t.Context()))
	return logs.String()
}

func TestOTelVariables(t *testing.T) {
	const protobuf, json, nothing = "application/x-protobuf", "application/json", ""
	for variables, want := range map[string]struct{ export, warning string }{
		"TRACES_EXPORTER=OTLP":                 {protobuf, ""},
		"TRACES_EXPORTER=None":                 {nothing, ""},
		"TRACES_EXPORTER= ":                    {protobuf, ""},
		"TRACES_EXPORTER=zipkin":               {protobuf, "OTEL_TRACES_EXPORTER value=zipkin"},
		"TRACES_EXPORTER=console, otlp,":       {protobuf, "OTEL_TRACES_EXPORTER value=console"},
		"TRACES_EXPORTER=otlp,none":            {nothing, "OTEL_TRACES_EXPORTER value=otlp"},
		"SDK_DISABLED=TRUE":                    {nothing, ""},
		"SDK_DISABLED=False":                   {protobuf, ""},
		"SDK_DISABLED=1":                       {protobuf, "OTEL_SDK_DISABLED"},
		"EXPORTER_OTLP_PROTOCOL=HTTP/Protobuf": {protobuf, ""},
		"EXPORTER_OTLP_PROTOCOL=HTTP/JSON":     {json, ""},
		"EXPORTER_OTLP_PROTOCOL=thrift":        {protobuf, "OTEL_EXPORTER_OTLP_PROTOCOL"},
		"EXPORTER_OTLP_COMPRESSION=GZIP":       {protobuf + " gzip", ""},
		"EXPORTER_OTLP_COMPRESSION=zstd":       {protobuf, "OTEL_EXPORTER_OTLP_COMPRESSION"},
		"EXPORTER_OTLP_INSECURE=yes":           {protobuf, "OTEL_EXPORTER_OTLP_INSECURE"},
		"EXPORTER_OTLP_TIMEOUT=10s":            {protobuf, "OTEL_EXPORTER_OTLP_TIMEOUT"},
		"EXPORTER_OTLP_HEADERS=Bearer secret":  {protobuf, "OTEL_EXPORTER_OTLP_HEADERS"},
		"EXPORTER_OTLP_TRACES_ENDPOINT=%":      {protobuf, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"},
		"TRACES_SAMPLER=ALWAYS_OFF":            {nothing, ""},
		"TRACES_SAMPLER=xray":                  {protobuf, "OTEL_TRACES_SAMPLER"},
		"PROPAGATORS=TraceContext,b3":          {protobuf, "OTEL_PROPAGATORS value=b3"},
		"BSP_SCHEDULE_DELAY=-1":                {protobuf, "OTEL_BSP_SCHEDULE_DELAY"},
		"BSP_MAX_QUEUE_SIZE=99999999999999999": {protobuf, "OTEL_BSP_MAX_QUEUE_SIZE"},
		"RESOURCE_ATTRIBUTES=team=storage":     {"storage", ""},
		"RESOURCE_ATTRIBUTES=a=secret,secret":  {protobuf, "OTEL_RESOURCE_ATTRIBUTES"},

		"TRACES_SAMPLER=traceidratio;TRACES_SAMPLER_ARG=0":                    {nothing, ""},
		"TRACES_SAMPLER=traceidratio;TRACES_SAMPLER_ARG=NaN":                  {protobuf, "OTEL_TRACES_SAMPLER_ARG"},
		"EXPORTER_OTLP_PROTOCOL=grpc;EXPORTER_OTLP_TRACES_PROTOCOL=http/json": {json, ""},
		"EXPORTER_OTLP_PROTOCOL=http/json;EXPORTER_OTLP_TRACES_PROTOCOL=x":    {json, "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"},
	} {
		t.Run(variables, func(t *testing.T) {
			exports := recordExports(t)
			setOTel(t, strings.Split(variables, ";")...)
			logs := traceOnce(t)

			require.Equal(t, want.export != nothing, exports.String() != "", "whether a span is exported")
			require.Contains(t, exports.String(), want.export)
			require.Equal(t, want.warning != "", strings.Contains(logs, "level=WARN"), logs)
			require.Contains(t, logs, want.warning)
			require.NotContains(t, logs+exports.String(), "secret")
		})
	}
}

func TestUnknownExporterDoesNotTurnTracesOn(t *testing.T) {
	clearOTel(t)
	setOTel(t, "TRACES_EXPORTER=zipkin", "EXPORTER_OTLP_ENDPOINT= ")
	tracer, _ := newTracer(t.Context(), slog.New(slog.DiscardHandler))
	require.Nil(t, tracer)
}

func TestExporterThatCannotStartTurnsTracesOff(t *testing.T) {
	exports := recordExports(t)
	authority, err := registrytest.NewAuthority()
	require.NoError(t, err)
	setOTel(t, "EXPORTER_OTLP_CERTIFICATE="+rig.File(t, string(authority.PEM()))) // The endpoint has no TLS.
	require.Contains(t, traceOnce(t), "traces are off")
	require.Empty(t, exports.String())
}

type grpcCollector struct {
	collector.UnimplementedTraceServiceServer
	exports rig.Buffer
}

func (c *grpcCollector) Export(
	_ context.Context, request *collector.ExportTraceServiceRequest,
) (*collector.ExportTraceServiceResponse, error) {
	_, err := io.WriteString(&c.exports, request.String())
	return new(collector.ExportTraceServiceResponse), err
}

func TestTracesGoOverGRPC(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	receiver := new(grpcCollector)
	server := grpc.NewServer()
	collector.RegisterTraceServiceServer(server, receiver)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	clearOTel(t)
	setOTel(t, "EXPORTER_OTLP_PROTOCOL=GRPC", "EXPORTER_OTLP_ENDPOINT=http://"+listener.Addr().String())
	require.Empty(t, traceOnce(t))
	require.Contains(t, receiver.exports.String(), "probe")
}

func TestServerTracesPullsInSpiteOfBadOTelVariables(t *testing.T) {
	exports := recordExports(t)
	setOTel(t, "TRACES_EXPORTER=OTLP,zipkin", "EXPORTER_OTLP_PROTOCOL=thrift", "RESOURCE_ATTRIBUTES=team")
	s := newStack(t, registrytest.Options{}).run(t)
	s.puller.PullBlob("app", s.up.AddBlob("app", 1000))
	s.stop()
	require.Contains(t, exports.String(), "GET blob")
	require.Equal(t, 3, strings.Count(s.logs.String(), "OpenTelemetry variable is ignored"))
}
