package upstream

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/larder/larder/internal/challenge"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/outbound"
	"github.com/larder/larder/registry/upstream/internal/ratelimit"
)

const maxErrorBody = 16 << 10

// policyStatuses are those with which registries withhold an image that they have, as Harbor does a vulnerable one.
var policyStatuses = []int{
	http.StatusPaymentRequired, http.StatusConflict, http.StatusPreconditionFailed, http.StatusUnprocessableEntity,
	http.StatusLocked, http.StatusFailedDependency, http.StatusUnavailableForLegalReasons,
}

// answer is a response that was not a success.
type answer struct {
	status       int // 0 if there was no response
	text         string
	isJSON       bool
	isPage       bool   // it is HTML
	fromRegistry bool   // it has the specification's error body
	code         string // from that body
	quotaSpent   bool   // it states a quota for all repositories, of which nothing is left
	challenge    challenge.Challenge
	redirectedTo *url.URL // set if it came from another site than was asked
}

func (a answer) Error() string { return a.text }

func answerOf(err error) answer {
	found, _ := errors.AsType[answer](err)
	return found
}

func statusOf(err error) int { return answerOf(err).status }

// readAnswer consumes a response to a request that was sent to asked.
func readAnswer(resp *http.Response, asked *url.URL) answer {
	body, _ := readUpTo(resp, maxErrorBody) // Without a body, the status is enough.
	from := resp.Request.URL
	a := answer{
		status:    resp.StatusCode,
		text:      fmt.Sprintf("%s answered %d %s", from.Host, resp.StatusCode, http.StatusText(resp.StatusCode)),
		isJSON:    json.Valid(body),
		isPage:    strings.HasPrefix(http.DetectContentType(body), "text/html"),
		challenge: challenge.Parse(resp.Header.Values("Www-Authenticate")),
	}

	if quota := quotaOf(resp.Header); quota != nil {
		a.quotaSpent = quota.Remaining == 0
	}
	if !outbound.SameSite(asked, from) {
		a.redirectedTo = from
	}

	var parsed struct {
		Errors []struct{ Code, Message string }
	}
	_ = json.Unmarshal(body, &parsed) // A field of another type, such as a numeric code, leaves the rest readable.
	if len(parsed.Errors) > 0 {
		a.fromRegistry = true
		a.code = parsed.Errors[0].Code
		a.text += fmt.Sprintf(" (%.600q)", parsed.Errors[0].Code+": "+parsed.Errors[0].Message)
	}
	return a
}

// failure consumes an unsuccessful response, and says what it means.
func failure(resp *http.Response, asked *url.URL) *oci.Error {
	a := readAnswer(resp, asked)
	err := &oci.Error{Kind: oci.Unreachable, Err: a}
	switch {
	case a.status == http.StatusNotFound || a.status == http.StatusGone:
		err.Kind = oci.NotFound
	case a.status == http.StatusUnauthorized || a.status == http.StatusForbidden:
		// From a CDN this is a bad signature, and not the registry's decision.
		if a.redirectedTo == nil {
			err.Kind = oci.Denied
		}
	case a.status == http.StatusTooManyRequests:
		err.Kind = oci.RateLimited
		if wait := ratelimit.ParseRetryAfter(resp.Header.Get("Retry-After")); wait > 0 {
			err.RetryAt = time.Now().Add(wait)
		}
	case a.fromRegistry && slices.Contains(policyStatuses, a.status):
		return oci.Errorf(oci.Denied, "%w: %w", oci.ErrPolicy, a)
	}
	return err
}
