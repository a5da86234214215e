package upstream

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/larder/larder/internal/challenge"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/outbound"
)

const (
	maxTokens = 4096
	// rejectedFor spaces out tries of a bad password, which could lock the account.
	rejectedFor = 30 * time.Second
)

// logins is what an endpoint remembers about logging in.
type logins struct {
	fetches flight.Group[tokenKey, token]

	mu        sync.Mutex
	challenge challenge.Challenge // the last one, which lets a request log in before it is asked to
	tokens    *simplelru.LRU[tokenKey, token]
	standings *simplelru.LRU[Credential, standing]
}

// standing is what the upstream has against one credential.
type standing struct {
	limited       *oci.Error
	rejectedUntil time.Time
}

func newLogins() *logins {
	// The only error is for a size that is not positive.
	tokens, _ := simplelru.NewLRU[tokenKey, token](maxTokens, nil)
	standings, _ := simplelru.NewLRU[Credential, standing](maxTokens, nil)
	return &logins{tokens: tokens, standings: standings}
}

func (l *logins) standing(c Credential) standing {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, _ := l.standings.Get(c)
	return s
}

func (l *logins) setStanding(c Credential, s standing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.standings.Add(c, s)
}

// sendLoggedIn tries the mirror's credentials, and goes on without them if they are rejected.
func (e *endpoint) sendLoggedIn(ctx context.Context, r request) (*http.Response, error) {
	if r.anonymous {
		return e.sendAs(ctx, r, anonymous)
	}
	if r.client != anonymous {
		return e.sendAs(ctx, r, r.client)
	}
	resp, err := e.sendWithOwnLogin(ctx, r)
	if oci.KindOf(err) != oci.LoginRejected {
		return resp, err
	}
	resp, anonymousErr := e.sendAs(ctx, r, anonymous)
	switch oci.KindOf(anonymousErr) {
	case oci.Denied:
		return nil, err
	case oci.NotFound:
		// Some registries hide private repositories behind 404.
		return nil, &oci.Error{Kind: oci.NotFound, Doubtful: true, Err: fmt.Errorf("%w, but only anonymously: %s", anonymousErr, err.Error())}
	}
	return resp, anonymousErr
}

func (e *endpoint) sendWithOwnLogin(ctx context.Context, r request) (*http.Response, error) {
	own, err := e.ownCredential(ctx, r.repo, false)
	if err != nil {
		return nil, err
	}
	if time.Now().Before(e.logins.standing(own).rejectedUntil) {
		return nil, oci.Errorf(oci.LoginRejected, "%s rejected the configured credentials a moment ago", e.upstream.name)
	}
	resp, err := e.sendAs(ctx, r, own)
	if oci.KindOf(err) != oci.LoginRejected {
		return resp, err
	}
	// A helper's password may simply have expired.
	if renewed, loadErr := e.ownCredential(ctx, r.repo, true); loadErr == nil && renewed != own {
		own = renewed
		if resp, err = e.sendAs(ctx, r, own); oci.KindOf(err) != oci.LoginRejected {
			return resp, err
		}
	}
	e.logins.setStanding(own, standing{rejectedUntil: time.Now().Add(rejectedFor)})
	e.set.metrics.countRejectedLogin(ctx, e.upstream)
	e.log.Error("the upstream rejected the configured credentials; trying anonymously", "cause", err)
	return nil, err
}

// sendAs sends r under one credential, unless that is rate-limited.
func (e *endpoint) sendAs(ctx context.Context, r request, c Credential) (*http.Response, error) {
	if limited := e.logins.standing(c).limited; limited != nil && time.Now().Before(limited.RetryAt) {
		return nil, limited
	}
	if err := e.limitedElsewhere(r, c); err != nil {
		return nil, err
	}
	resp, err := e.answerChallenge(ctx, r, c)
	if oci.KindOf(err) == oci.RateLimited {
		e.shareLimit(r, c, oci.RetryAt(err))
		e.logins.setStanding(c, standing{limited: &oci.Error{Kind: oci.RateLimited, RetryAt: oci.RetryAt(err), Err: err}})
	}
	return resp, err
}

// answerChallenge sends r, and once more if the answer calls for a (new) login.
func (e *endpoint) answerChallenge(ctx context.Context, r request, c Credential) (*http.Response, error) {
	e.logins.mu.Lock()
	known := e.logins.challenge
	e.logins.mu.Unlock()
	start := time.Now()
	first, err := e.authorization(ctx, r, c, known, token{})
	// The token service may have moved, which only the registry can tell.
	if kind := oci.KindOf(err); err != nil && kind != oci.Unreachable && kind != oci.Denied {
		return nil, err
	}
	resp, err := e.send(ctx, r, first.header)
	if err != nil || succeeded(resp) {
		return resp, err
	}
	asked := challenge.Parse(resp.Header.Values("Www-Authenticate"))
	refusal := failure(resp, r)
	if !outbound.SameSite(r.url, resp.Request.URL) {
		if asked.Scheme == "bearer" && resp.StatusCode == http.StatusUnauthorized {
			return e.followToOtherRegistry(ctx, r, resp.Request, asked)
		}
		return nil, refusal
	}
	// Expiry shows as 401, but as 403 on ECR and 400 on ECR Public.
	if refusal.Kind != oci.Denied && resp.StatusCode != http.StatusBadRequest {
		return nil, refusal
	}
	if asked.Scheme == "" {
		asked = known
	} else {
		e.logins.mu.Lock()
		e.logins.challenge = challenge.Challenge{Scheme: asked.Scheme, Realm: asked.Realm, Service: asked.Service}
		e.logins.mu.Unlock()
	}
	// A token made for this very request is not worth replacing.
	var spent token
	if first.issued.Before(start) {
		spent = first
	}
	second, err := e.authorization(ctx, r, c, asked, spent)
	if err != nil {
		return nil, err
	}
	if second.header != first.header {
		if resp, err = e.send(ctx, r, second.header); err != nil || succeeded(resp) {
			return resp, err
		}
		refusal = failure(resp, r)
	}
	if refusal.Kind == oci.Denied && asked.Scheme == "basic" && c != anonymous && e.pingRefused(ctx, second) {
		refusal.Kind = oci.LoginRejected
	}
	return nil, refusal
}

func succeeded(resp *http.Response) bool { return resp.StatusCode/100 == 2 }

// pingRefused tells a bad Basic login from a good one that may not read one repository.
func (e *endpoint) pingRefused(ctx context.Context, t token) bool {
	ping := e.pingRequest()
	resp, err := e.send(ctx, ping, t.header)
	return err == nil && failure(resp, ping).Kind == oci.Denied
}

// followToOtherRegistry serves gateways that redirect to a registry with its
// own token service. That one is a stranger, and gets no credentials.
func (e *endpoint) followToOtherRegistry(ctx context.Context, r request, redirected *http.Request, asked challenge.Challenge) (*http.Response, error) {
	r.url = redirected.URL
	t, err := e.authorization(ctx, r, anonymous, asked, token{})
	if err != nil {
		return nil, err
	}
	resp, err := e.send(ctx, r, t.header)
	if err != nil || succeeded(resp) {
		return resp, err
	}
	return nil, failure(resp, r)
}
