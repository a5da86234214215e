package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/larder/larder/internal/challenge"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/outbound"
)

const (
	maxErrorBody      = 16 << 10
	defaultRetryAfter = 30 * time.Second
	maxRetryAfter     = 24 * time.Hour
)

// answer is a response that was not a success.
type answer struct {
	status       int // 0 if there was no response
	text         string
	fromRegistry bool // it has the specification's error body
	challenge    challenge.Challenge
	redirectedTo *url.URL // set if it came from another site than was asked
}

func (a answer) Error() string { return a.text }

func answerOf(err error) answer {
	found, _ := errors.AsType[answer](err)
	return found
}

func statusOf(err error) int { return answerOf(err).status }

// failure consumes an unsuccessful response to a request that was sent to asked.
func failure(resp *http.Response, asked *url.URL) *oci.Error {
	defer discard(resp)
	a := answer{
		status:    resp.StatusCode,
		text:      fmt.Sprintf("%s answered %d %s", resp.Request.URL.Host, resp.StatusCode, http.StatusText(resp.StatusCode)),
		challenge: challenge.Parse(resp.Header.Values("Www-Authenticate")),
	}
	if !outbound.SameSite(asked, resp.Request.URL) {
		a.redirectedTo = resp.Request.URL
	}
	var body struct {
		Errors []struct{ Code, Message string }
	}
	if json.NewDecoder(io.LimitReader(resp.Body, maxErrorBody)).Decode(&body) == nil && len(body.Errors) > 0 {
		a.fromRegistry = true
		a.text += fmt.Sprintf(" (%.200q)", body.Errors[0].Code+": "+body.Errors[0].Message)
	}
	err := &oci.Error{Kind: oci.Unreachable, Err: a}
	switch resp.StatusCode {
	case http.StatusNotFound, http.StatusGone:
		err.Kind = oci.NotFound
	case http.StatusUnauthorized, http.StatusForbidden:
		// From a CDN this is a bad signature, and not the registry's decision.
		if a.redirectedTo == nil {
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
	if a := answerOf(err); a.status != http.StatusNotFound || a.fromRegistry || r.method != http.MethodGet {
		return err
	}
	if e.ping(ctx).status == http.StatusNotFound {
		return oci.Errorf(oci.Unreachable, "no registry answers at %s: everything there is 404", e.api)
	}
	return err
}

// ping returns the answer to a request for /v2/ with no login.
func (e *endpoint) ping(ctx context.Context) answer {
	resp, err := e.send(ctx, e.pingRequest(), "")
	if err != nil {
		return answer{}
	}
	return answerOf(failure(resp, e.api))
}
