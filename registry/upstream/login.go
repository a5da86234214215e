package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/internal/challenge"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
)

const (
	maxTokens = 4096
	// rejectedFor spaces out tries of a bad password, which could lock the account.
	rejectedFor = 30 * time.Second
)

// errMayBeOneRepo marks a rejected login that other repositories may still accept.
var errMayBeOneRepo = errors.New("the login could not be tried by itself")

// logins is what an endpoint remembers about logging in.
type logins struct {
	fetches flight.Group[tokenKey, token]
	tokens  *lru.Cache[tokenKey, token]
	// latest is the last challenge, with no scope. It lets a request log in before it is asked to.
	latest atomic.Pointer[challenge.Challenge]
	// challenges has, for each resource, the challenge that was last answered for it.
	challenges *lru.Cache[resource, challenge.Challenge]
	// postFirst is set if the token service has been found to heed a password only by POST.
	postFirst atomic.Bool
	// rejected holds, for each rejected credential, the time until which it is not tried again.
	rejected *lru.Cache[rejection, time.Time]
}

// rejection is for one repository or, if repo is empty, for all.
type rejection struct {
	credential Credential
	repo       string
}

func newLogins() *logins {
	return &logins{
		tokens:     bounded.NewLRU[tokenKey, token](maxTokens),
		challenges: bounded.NewLRU[resource, challenge.Challenge](maxTokens),
		rejected:   bounded.NewLRU[rejection, time.Time](maxTokens),
	}
}

func (l *logins) recentlyRejected(c Credential, repo string) bool {
	everywhere, _ := l.rejected.Get(rejection{credential: c})
	here, _ := l.rejected.Get(rejection{credential: c, repo: repo})
	return time.Now().Before(everywhere) || time.Now().Before(here)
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
		cause := fmt.Errorf("%w, but only anonymously: %s", anonymousErr, err.Error())
		return nil, &oci.Error{Kind: oci.NotFound, Doubtful: true, Err: cause}
	}
	return resp, anonymousErr
}

func (e *endpoint) sendWithOwnLogin(ctx context.Context, r request) (*http.Response, error) {
	own, err := e.ownCredential(ctx, r.repo, false)
	if err != nil {
		return nil, err
	}
	if e.logins.recentlyRejected(own, r.repo) {
		return nil, oci.Errorf(oci.LoginRejected, "%s rejected the configured credentials a moment ago", e.api.Host)
	}

	resp, err := e.sendAs(ctx, r, own)
	if oci.KindOf(err) != oci.LoginRejected {
		return resp, err
	}
	// A helper's password may simply have expired.
	if renewed, loadErr := e.ownCredential(ctx, r.repo, true); loadErr == nil && renewed != own {
		own = renewed
		resp, err = e.sendAs(ctx, r, own)
		if oci.KindOf(err) != oci.LoginRejected {
			return resp, err
		}
	}

	rejected := rejection{credential: own}
	if errors.Is(err, errMayBeOneRepo) {
		rejected.repo = r.repo
	}
	e.logins.rejected.Add(rejected, time.Now().Add(rejectedFor))
	e.set.metrics.countRejectedLogin(ctx, e.upstream)
	e.log.Error("the upstream rejected the configured credentials; trying anonymously", "cause", err)
	return nil, err
}
