package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/outbound"
)

// ErrOffline is wrapped by every error of a set that is offline.
var ErrOffline = errors.New("the mirror is offline")

// do makes one API call: within the endpoint's limits, logged in, and with any
// answer but a success turned into an error. The caller closes the body.
func (e *endpoint) do(ctx context.Context, r request) (*http.Response, error) {
	if e.set.config.Offline {
		return nil, oci.Errorf(oci.Unreachable, "%s was not asked: %w", e.upstream.name, ErrOffline)
	}
	return retry.Do(ctx, func() (*http.Response, error) { return e.doOnce(ctx, r) })
}

func (e *endpoint) doOnce(ctx context.Context, r request) (*http.Response, error) {
	if err := e.checkNotHung(ctx); err != nil {
		return nil, err
	}
	release, err := e.slots.take(ctx, r.bulk)
	if err != nil {
		return nil, err
	}
	suspicion := time.AfterFunc(pingAfter, func() { e.pingInBackground(ctx) })
	defer suspicion.Stop()
	resp, err := e.sendSigned(ctx, r)
	if transient(err) && ctx.Err() == nil {
		resp, err = e.sendLoggedIn(ctx, r)
	}
	if err != nil {
		release()
		return nil, err
	}
	resp.Body = releasingBody{ReadCloser: resp.Body, release: release}
	return resp, nil
}

// sendSigned goes straight to a signed URL that the registry gave before, until that is refused.
func (e *endpoint) sendSigned(ctx context.Context, r request) (*http.Response, error) {
	if r.signed == nil {
		return e.sendLoggedIn(ctx, r)
	}
	if known := r.signed.Load(); known != nil {
		direct := r
		direct.url = known
		resp, err := e.send(ctx, direct, "")
		if err == nil && succeeded(resp) {
			return resp, nil
		} else if err == nil {
			discard(resp)
		}
		r.signed.CompareAndSwap(known, nil)
	}
	resp, err := e.sendLoggedIn(ctx, r)
	if err == nil && !outbound.SameSite(r.url, resp.Request.URL) && resp.Request.Header.Get("Authorization") == "" {
		r.signed.Store(resp.Request.URL)
	}
	return resp, err
}

// transient reports whether an immediate second try could go better.
func transient(err error) bool {
	return oci.KindOf(err) == oci.Unreachable && !outbound.Refused(err)
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

// send makes one HTTP request with the given Authorization, following redirects.
func (e *endpoint) send(ctx context.Context, r request, authorization string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, r.url.String(), nil)
	if err != nil {
		return nil, networkError(r.url, err)
	}
	for name, value := range map[string]string{"Accept": r.accept, "Range": r.span, "Authorization": authorization} {
		if value != "" {
			req.Header.Set(name, value)
		}
	}
	started := time.Now()
	resp, err := e.roundTrip(req)
	if err == nil && outbound.SameSite(r.url, e.api) { // A CDN that answers says nothing of the registry.
		e.health.noteAnswer(resp.Header, time.Since(started), r.client == anonymous)
	}
	return resp, err
}

// roundTrip sends req, and gives up if its headers or body stall.
func (e *endpoint) roundTrip(req *http.Request) (*http.Response, error) {
	req.Header.Set("Accept-Encoding", "identity")
	req.Header.Set("User-Agent", e.set.config.UserAgent)
	ctx, span := trace.SpanFromContext(req.Context()).TracerProvider().Tracer("larder").Start(req.Context(), "upstream "+req.Method,
		trace.WithSpanKind(trace.SpanKindClient),
		trace.WithAttributes(attribute.String("server.address", req.URL.Host)))
	if outbound.SameSite(req.URL, e.api) { // A CDN's path may be signed too.
		span.SetAttributes(attribute.String("url.path", req.URL.Path))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	patience := e.set.config.StallTimeout
	body := &watchedBody{endpoint: e, ctx: ctx, url: req.URL, span: span, cancel: cancel, stall: time.AfterFunc(patience, func() {
		cancel(oci.Errorf(oci.Timeout, "%s sent nothing for %s", req.URL.Host, patience))
	})}
	e.set.metrics.countRequest(ctx, e.upstream)
	answered := e.health.onRecovery(func() {
		cancel(oci.Errorf(oci.Unreachable, "%s left this request unanswered during an outage", req.URL.Host))
	})
	resp, err := e.network.Do(req.WithContext(ctx))
	answered()
	body.stall.Stop()
	if err != nil {
		err = body.explain(err)
		body.end()
		return nil, err
	}
	span.SetAttributes(attribute.Int("http.response.status_code", resp.StatusCode))
	body.body, resp.Body = resp.Body, body
	return resp, nil
}

// watchedBody times each read and not the whole, so neither a huge blob nor a
// slow reader looks like a stall.
type watchedBody struct {
	endpoint *endpoint
	ctx      context.Context
	url      *url.URL
	span     trace.Span
	cancel   context.CancelCauseFunc
	stall    *time.Timer
	body     io.ReadCloser
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.stall.Reset(b.endpoint.set.config.StallTimeout)
	n, err := b.body.Read(p)
	b.stall.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.explain(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.end()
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
	if errors.Is(err, http.ErrSchemeMismatch) {
		err = fmt.Errorf("%w; for plain HTTP give --upstream NAME=http://%s", err, at.Host)
	}
	kind := oci.Unreachable
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		kind = oci.Timeout
	}
	return oci.Errorf(kind, "cannot reach %s: %w", at.Host, err)
}

// discard reads a short body to its end, so that the connection can be reused.
func discard(resp *http.Response) {
	_, _ = io.CopyN(io.Discard, resp.Body, maxErrorBody)
	_ = resp.Body.Close()
}
