package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/larder/larder/internal/setting"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/outbound"
)

// roundTrip sends req, and gives up if its headers or body stall, or its body trickles.
func (e *endpoint) roundTrip(req *http.Request, w watch) (*http.Response, error) {
	req.Header.Set("Accept-Encoding", "identity")
	req.Header.Set("User-Agent", e.set.config.UserAgent)

	ctx, span := e.startSpan(req)
	ctx, cancel := context.WithCancelCause(ctx)
	body := &watchedBody{endpoint: e, ctx: ctx, url: req.URL, span: span, cancel: cancel, watch: w}
	body.stall = time.AfterFunc(e.set.config.StallTimeout, body.checkStall)
	body.beginWait()

	answered := e.health.onRecovery(func() {
		cancel(oci.Errorf(oci.Unreachable, "%s left this request unanswered during an outage", req.URL.Host))
	})
	if !isProbe(ctx) {
		e.set.metrics.countRequest(ctx, e.upstream)
	}
	resp, err := e.network.Do(req.WithContext(ctx))
	answered()
	body.endWait()
	if err != nil {
		err = body.explain(err)
		body.end()
		return nil, err
	}

	span.SetAttributes(attribute.Int("http.response.status_code", resp.StatusCode))
	body.body = resp.Body
	body.begun.Store(true)
	body.pace = newPace(resp, w, &e.speed)
	resp.Body = body
	return resp, nil
}

func (e *endpoint) startSpan(req *http.Request) (context.Context, trace.Span) {
	tracer := trace.SpanFromContext(req.Context()).TracerProvider().Tracer("larder")
	ctx, span := tracer.Start(req.Context(), "upstream "+req.Method,
		trace.WithSpanKind(trace.SpanKindClient),
		trace.WithAttributes(attribute.String("server.address", req.URL.Host)))
	if outbound.SameSite(req.URL, e.api) { // A CDN's path may be signed too.
		span.SetAttributes(attribute.String("url.path", req.URL.Path))
	}
	return ctx, span
}

// watchedBody times each read and not the whole, so neither a huge blob nor a
// slow reader looks like a stall.
type watchedBody struct {
	endpoint *endpoint
	ctx      context.Context
	url      *url.URL
	span     trace.Span
	cancel   context.CancelCauseFunc
	watch    watch
	pace     *pace
	body     io.ReadCloser

	stall        *time.Timer
	waitingSince atomic.Pointer[time.Time] // nil between reads
	begun        atomic.Bool               // the headers have come
}

// stallCheckEvery is how soon a silent body notices that another source has turned up.
const stallCheckEvery = time.Second

func (b *watchedBody) beginWait() {
	b.waitingSince.Store(new(time.Now()))
	b.stall.Reset(min(stallCheckEvery, b.endpoint.set.config.StallTimeout))
}

func (b *watchedBody) endWait() (waited time.Duration) {
	b.stall.Stop()
	return time.Since(*b.waitingSince.Swap(nil))
}

func (b *watchedBody) checkStall() {
	since := b.waitingSince.Load()
	if since == nil {
		return
	}
	waited := time.Since(*since)
	timeout := b.endpoint.set.config.StallTimeout
	switch {
	case waited >= timeout:
		b.cancel(oci.Errorf(oci.Timeout, "%s sent nothing for %s", b.url.Host, timeout))
	case b.shouldSwitchSource(waited):
		b.cancel(oci.Errorf(oci.Unreachable, "%w: %s has sent nothing for %s",
			errTooSlow, b.url.Host, waited.Round(time.Second)))
	default:
		b.stall.Reset(min(stallCheckEvery, timeout-waited))
	}
}

func (b *watchedBody) shouldSwitchSource(waited time.Duration) bool {
	if b.watch.hasAlternative == nil || waited < 2*b.watch.window() {
		return false
	}
	// While other requests wait for their headers, a search asks the next source beside them.
	overdue := b.begun.Load() || b.watch.extra && waited > 2*b.endpoint.health.usualLatency()
	return overdue && b.watch.hasAlternative()
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.beginWait()
	n, err := b.body.Read(p)
	waited := b.endWait()
	if rate, tooSlow := b.pace.observe(n, waited); tooSlow && err == nil {
		err = oci.Errorf(oci.Unreachable, "%w: %s sends %.1f bytes a second", errTooSlow, b.url.Host, rate)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.explain(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.end()
	b.pace.finish()
	return b.body.Close()
}

func (b *watchedBody) end() {
	b.cancel(nil)
	b.span.End()
}

func (b *watchedBody) explain(err error) error {
	if cause := context.Cause(b.ctx); cause != nil {
		err = cause
	}
	err = networkError(b.url, err)
	b.span.SetStatus(codes.Error, err.Error())
	return err
}

// networkError names the host, and leaves out the URL, whose query may be signed.
func networkError(at *url.URL, err error) error {
	if failure, ok := errors.AsType[*oci.Error](err); ok {
		return failure
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
		if last, parseErr := url.Parse(withURL.URL); parseErr == nil && last.Host != "" {
			at = last
		}
	}
	// A reader must not take a connection that closed with no answer for the end of the content.
	if errors.Is(err, io.EOF) {
		err = errors.New("it closed the connection with no answer")
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		err = fmt.Errorf("%w; for plain HTTP give %s NAME=http://%s", err, setting.Name("--upstream"), at.Host)
	}
	kind := oci.Unreachable
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		kind = oci.Timeout
	}
	return oci.Errorf(kind, "cannot reach %s: %w", at.Host, err)
}
