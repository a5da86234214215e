package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/outbound"
)

const (
	maxErrorBody      = 16 << 10
	defaultRetryAfter = 30 * time.Second
	maxRetryAfter     = 24 * time.Hour
)

// statusError is an upstream's answer that was not a success.
type statusError struct {
	status       int
	text         string
	fromRegistry bool // it has the specification's error body
}

func (e statusError) Error() string { return e.text }

func statusOf(err error) int {
	answer, _ := errors.AsType[statusError](err)
	return answer.status
}

// failure consumes an unsuccessful response to a request that was sent to asked.
func failure(resp *http.Response, asked request) *oci.Error {
	defer discard(resp)
	text := fmt.Sprintf("%s answered %d %s", resp.Request.URL.Host, resp.StatusCode, http.StatusText(resp.StatusCode))
	var body struct {
		Errors []struct{ Code, Message string }
	}
	if json.NewDecoder(io.LimitReader(resp.Body, maxErrorBody)).Decode(&body) == nil && len(body.Errors) > 0 {
		text += fmt.Sprintf(" (%.200q)", body.Errors[0].Code+": "+body.Errors[0].Message)
	}
	err := &oci.Error{Kind: oci.Unreachable, Err: statusError{status: resp.StatusCode, text: text, fromRegistry: len(body.Errors) > 0}}
	switch resp.StatusCode {
	case http.StatusNotFound, http.StatusGone:
		err.Kind = oci.NotFound
	case http.StatusUnauthorized, http.StatusForbidden:
		// From a CDN this is a bad signature, and not the registry's decision.
		if outbound.SameSite(asked.url, resp.Request.URL) {
			err.Kind = oci.Denied
		}
	case http.StatusTooManyRequests:
		err.Kind, err.RetryAt = oci.RateLimited, time.Now().Add(retryAfter(resp.Header.Get("Retry-After")))
	}
	return err
}

func retryAfter(header string) time.Duration {
	wait := defaultRetryAfter
	if seconds, err := strconv.ParseInt(header, 10, 32); err == nil {
		wait = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(header); err == nil {
		wait = time.Until(at)
	}
	return min(max(wait, time.Second), maxRetryAfter)
}

// confirmAbsence tells a registry's 404 from that of an ingress with nothing
// behind it, or of a wrong URL, which answers 404 to the ping as well.
func (e *endpoint) confirmAbsence(ctx context.Context, r request, err error) error {
	if answer, _ := errors.AsType[statusError](err); answer.status != http.StatusNotFound || answer.fromRegistry || r.method != http.MethodGet {
		return err
	}
	ping := e.pingRequest()
	if resp, pingErr := e.send(ctx, ping, ""); pingErr == nil && failure(resp, ping).Kind == oci.NotFound {
		return oci.Errorf(oci.Unreachable, "no registry answers at %s: everything there is 404", e.api)
	}
	return err
}
