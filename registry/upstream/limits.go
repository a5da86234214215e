package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/ratelimit"
)

const (
	// shortSharedLimit is the longest limit of another replica's that is worth waiting out.
	shortSharedLimit = 10 * time.Second
	// crowdedOutWait gives the endpoint time to notice that extra connections have closed.
	crowdedOutWait = 250 * time.Millisecond
)

var errCrowdedOut = errors.New("extra connections or prefetches were open beside it")

// Limits shares between replicas the 429s to the mirror's own logins, the anonymous
// one included. A client's are left out, since it could give another's user name.
// A scope names an endpoint, a kind of request and perhaps a repository. Neither method may wait.
type Limits interface {
	Limit(scope, user string, until time.Time)
	LimitedUntil(scope, user string) time.Time
}

// ShareLimits must come before the first request.
func (s *Set) ShareLimits(limits Limits) { s.limits = limits }

func (r request) limitScope() ratelimit.Scope {
	return ratelimit.Scope{Kind: r.method + " " + r.route, Repo: r.repo}
}

// sendAs sends r under one credential, unless a 429 still holds it back.
func (e *endpoint) sendAs(ctx context.Context, r request, c Credential) (*http.Response, error) {
	// A download under way is not held back by what others were told.
	if r.role.isNew() {
		if err := e.admit(r, c); err != nil {
			return nil, err
		}
	}
	sent := time.Now()
	resp, err := e.authenticate(ctx, r, c)
	if oci.KindOf(err) == oci.RateLimited {
		return nil, e.noteRateLimit(r, c, sent, err)
	}
	if limiter, _ := e.limiters.Get(c); limiter != nil && (err == nil || oci.Refused(err)) {
		limiter.Served(r.limitScope())
	}
	return resp, err
}

func (e *endpoint) admit(r request, c Credential) error {
	if limiter, _ := e.limiters.Get(c); limiter != nil {
		if err := limiter.Admit(r.limitScope()); err != nil {
			return err
		}
	}
	if e.set.limits == nil || r.client != anonymous {
		return nil
	}
	for _, scope := range []ratelimit.Scope{r.limitScope(), r.limitScope().Wide()} {
		until := e.set.limits.LimitedUntil(e.sharedName(scope), c.Username)
		if time.Now().Before(until) {
			cause := fmt.Errorf("%s has answered another replica with 429 Too Many Requests", e.api.Host)
			if time.Until(until) <= shortSharedLimit {
				return retry.Soon(oci.RateLimited, until, cause)
			}
			return &oci.Error{Kind: oci.RateLimited, RetryAt: until, Err: cause}
		}
	}
	return nil
}

// noteRateLimit reacts to a 429, and returns the failure to report.
func (e *endpoint) noteRateLimit(r request, c Credential, sent time.Time, err error) error {
	if r.role.isOptional() {
		return err
	}
	// A direct pull has no extra connections and no prefetches, and might not have been refused.
	if r.route == "blobs" && e.capacity.hadOptional(sent) && !e.isBackedOff(r, c) {
		e.capacity.endPrefetches()
		if r.role.isNew() {
			e.capacity.endExtras()
		}
		return retry.Soon(oci.RateLimited, time.Now().Add(crowdedOutWait), fmt.Errorf("%w; %w", err, errCrowdedOut))
	}
	return e.backOff(r, c, err)
}

func (e *endpoint) isBackedOff(r request, c Credential) bool {
	limiter, _ := e.limiters.Get(c)
	return limiter != nil && limiter.BacksOff(r.limitScope())
}

// backOff holds back further requests like the one that got a 429.
func (e *endpoint) backOff(r request, c Credential, err error) error {
	limiter := ratelimit.New()
	if existing, found, _ := e.limiters.PeekOrAdd(c, limiter); found {
		limiter = existing
	}

	refusal := ratelimit.Refusal{
		Cause: err,
		Wait:  max(0, time.Until(oci.RetryAt(err))),
		Wide:  answerOf(err).quotaSpent,
	}
	limited, held := limiter.Refused(r.limitScope(), refusal)
	// A shorter back-off would be over before the others heard of it.
	if e.set.limits != nil && r.client == anonymous && time.Until(limited.RetryAt) > time.Second {
		e.set.limits.Limit(e.sharedName(held), c.Username, limited.RetryAt)
	}
	return limited
}

func (e *endpoint) sharedName(scope ratelimit.Scope) string {
	return fmt.Sprintf("%s %s %s", e.apiURL(), scope.Kind, scope.Repo)
}
