package registry

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/larder/larder/internal/sendfile"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
)

// pull is one request, and the ResponseWriter that records its outcome.
type pull struct {
	http.ResponseWriter
	request *http.Request
	ctx     context.Context
	span    trace.Span // nil without tracing
	start   time.Time

	route    route
	upstream string
	outcome  mirror.Outcome
	manifest oci.Manifest // set once one has been found
	status   int
	waited   time.Duration // until the headers
	sent     int64
}

func (p *pull) WriteHeader(status int) {
	p.status = status
	p.waited = time.Since(p.start)
	p.ResponseWriter.WriteHeader(status)
}

func (p *pull) Write(b []byte) (int, error) {
	n, err := p.ResponseWriter.Write(b)
	p.sent += int64(n)
	return n, err
}

type socketKey struct{}

// WithSocket is for [http.Server.ConnContext]. It saves memory when many pulls run at once.
func WithSocket(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, socketKey{}, c)
}

// ReadFrom sends a range of a file by sendfile, unless it is to be encrypted.
func (p *pull) ReadFrom(source io.Reader) (n int64, err error) {
	p.Flush() // Or net/http would copy the first bytes by hand, to guess their type.
	to, canRead := p.ResponseWriter.(io.ReaderFrom)
	// net/http holds an unused 32 KiB buffer through each sendfile. If the connection
	// ends with a body of known length, net/http need not see the bytes.
	socket, isTCP := p.request.Context().Value(socketKey{}).(*net.TCPConn)
	closing := p.Header().Get("Connection") == "close"
	if isTCP && closing && p.Header()["Content-Length"] != nil {
		to = socket
	}

	if canRead && p.request.TLS == nil {
		n, err = to.ReadFrom(sendfile.Wrap(source))
	} else {
		n, err = io.Copy(p.ResponseWriter, source)
	}
	p.sent += n
	return n, err
}

// Flush leaves a failure to the next write, or to the request's context.
func (p *pull) Flush() { _ = http.NewResponseController(p.ResponseWriter).Flush() }

func (h *handler) begin(w http.ResponseWriter, r *http.Request) *pull {
	p := &pull{ResponseWriter: w, request: r, ctx: r.Context(), start: time.Now(), upstream: "none"}
	if h.tracer != nil {
		caller := propagation.TraceContext{}.Extract(p.ctx, propagation.HeaderCarrier(r.Header))
		p.ctx, p.span = h.tracer.Start(caller, r.Method, trace.WithSpanKind(trace.SpanKindServer))
	}
	return p
}

func (h *handler) finish(p *pull, err error) {
	result, level, message := string(p.outcome), slog.LevelDebug, "served"
	kind := oci.KindOf(err)
	switch {
	case err == nil:
		h.activity.noteServed(p)
	case p.ctx.Err() != nil:
		// containerd hangs up on purpose when it fetches in chunks.
		result, message = "client-left", "the client left"
	case kind == challenged:
		result, message = string(kind), "asked for a token"
	case kind == oci.NotFound:
		result, level, message = string(kind), slog.LevelInfo, "pull failed"
	default:
		result, level, message = string(kind), slog.LevelWarn, "pull failed"
	}

	if p.status == 0 {
		p.waited = time.Since(p.start)
	}
	h.activity.served.Add(p.sent)
	h.metrics.record(p, result)
	if level > slog.LevelDebug {
		h.activity.noteFailure(p, result, err)
	}
	if h.log.Enabled(p.ctx, level) {
		h.log.LogAttrs(p.ctx, level, message, p.describe(result, err)...)
	}

	if p.span != nil {
		p.span.SetName(p.request.Method + " " + string(p.route.kind))
		p.span.SetAttributes(
			attribute.String("oci.reference", p.subject()),
			attribute.String("larder.result", result),
			attribute.Int64("http.response.body.size", p.sent),
		)
		if level == slog.LevelWarn {
			p.span.SetStatus(codes.Error, err.Error())
		}
		p.span.End()
	}
}

func (p *pull) subject() string {
	if p.route.ref.Repo.Name == "" {
		return ""
	}
	return p.route.ref.String()
}

func (p *pull) describe(result string, err error) []slog.Attr {
	attrs := []slog.Attr{
		slog.String("method", p.request.Method),
		slog.String("kind", string(p.route.kind)),
		slog.String("reference", p.subject()),
		slog.String("result", result),
		slog.String("client", p.request.RemoteAddr),
		slog.Int64("bytes", p.sent),
		slog.Duration("took", time.Since(p.start).Round(time.Millisecond)),
	}
	if err != nil {
		attrs = append(attrs, slog.String("cause", err.Error()))
	}
	return attrs
}
