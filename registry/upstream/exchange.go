package upstream

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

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
	e.health.noteUse(r)
	for tries := 1; ; tries++ {
		resp, err := retry.Do(ctx, func() (*http.Response, error) { return e.doOnce(ctx, r) })
		if tries >= r.triesFor(err) || ctx.Err() != nil {
			return resp, err
		}
	}
}

func (e *endpoint) doOnce(ctx context.Context, r request) (*http.Response, error) {
	if err := e.checkNotHung(ctx); err != nil {
		return nil, err
	}
	release, err := e.capacity.take(ctx, r, e.health.usualLatency())
	if err != nil {
		return nil, err
	}

	suspicion := time.AfterFunc(pingAfter, func() { e.pingInBackground(ctx) })
	defer suspicion.Stop()
	resp, err := e.sendSigned(ctx, r)
	if err != nil || r.relayed {
		release()
		return resp, err
	}

	if r.bulk {
		resp.Body = releasingBody{ReadCloser: resp.Body, release: e.capacity.allowance.beginResponse()}
	}
	resp.Body = releasingBody{ReadCloser: resp.Body, release: release}
	return resp, nil
}

// triesFor is how often in all a request that fails so is sent, with no pause between.
func (r request) triesFor(err error) int {
	switch {
	case statusOf(err) == http.StatusRequestTimeout:
		return 6 // As by containerd.
	case transient(err) && (r.rangeHeader == "" || !rejectsRange(err)):
		return 2
	}
	return 1
}

// transient reports whether a failure has no known cause that would last, so that a second try could go better.
func transient(err error) bool {
	return oci.KindOf(err) == oci.Unreachable && !outbound.Refused(err)
}

// sendSigned goes straight to a signed URL that the registry gave before, until that is refused.
func (e *endpoint) sendSigned(ctx context.Context, r request) (*http.Response, error) {
	if r.signed == nil {
		return e.sendToRegistry(ctx, r)
	}
	if known := r.signed.Load(); known != nil {
		direct := r
		direct.url = known
		resp, err := e.send(ctx, direct, "")
		if err == nil && succeeded(resp) {
			return resp, nil
		}
		if err == nil {
			discard(resp)
		}
		r.signed.CompareAndSwap(known, nil)
	}

	resp, err := e.sendToRegistry(ctx, r)
	if err == nil && !outbound.SameSite(r.url, resp.Request.URL) && resp.Request.Header.Get("Authorization") == "" {
		r.signed.Store(resp.Request.URL)
	}
	return resp, err
}

// sendToRegistry counts the endpoint as healthy again once a whole call has worked. A single
// response is not enough: a registry that fails every call still sends challenges, tokens and 503s.
func (e *endpoint) sendToRegistry(ctx context.Context, r request) (*http.Response, error) {
	resp, err := e.sendLoggedIn(ctx, r)
	if err == nil || oci.Refused(err) {
		e.health.clearFailure()
	}
	return resp, err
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
	headers := map[string]string{"Accept": r.accept, "Range": r.rangeHeader, "Authorization": authorization}
	for name, value := range headers {
		if value != "" {
			req.Header.Set(name, value)
		}
	}
	started := time.Now()
	quotaBefore := e.quota.current()
	resp, err := e.roundTrip(req, r.watch)
	// Neither a CDN's answer nor that to a probe says how the registry treats pulls.
	if err == nil && outbound.SameSite(r.url, e.api) && !isProbe(ctx) {
		e.health.noteAnswer(time.Since(started))
		if r.client == anonymous {
			e.quota.observe(resp.Header, quotaBefore)
		}
	}
	return resp, err
}

// discard reads a short body to its end, so that the connection can be reused.
func discard(resp *http.Response) {
	_, _ = io.CopyN(io.Discard, resp.Body, maxErrorBody)
	_ = resp.Body.Close()
}
