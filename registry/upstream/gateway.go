package upstream

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/outbound"
)

// followToOtherRegistry serves gateways that redirect to a registry with a login of
// its own. refusal is what came from there. The gateway's credentials never go to that
// registry, but those that the mirror has for the registry itself do.
func (e *endpoint) followToOtherRegistry(ctx context.Context, r request, refusal error) (*http.Response, error) {
	other := answerOf(refusal)
	if other.status != http.StatusUnauthorized || other.challenge.Scheme == "" {
		return nil, refusal
	}

	r.url = other.redirectedTo
	login := anonymous
	if r.client == anonymous && !r.anonymous {
		login = e.set.credentialAt(ctx, r.url)
	}
	if login == anonymous && other.challenge.Scheme != "bearer" {
		return nil, refusal
	}

	asked := challengesToTry(other.challenge, r)[0]
	var spent token
	for {
		started := time.Now()
		t, err := e.authorization(ctx, r, login, asked, spent)
		if oci.KindOf(err) == oci.LoginRejected && login != anonymous {
			login = anonymous // That says nothing about the gateway's own login.
			continue
		}
		if err != nil {
			return nil, err
		}

		resp, err := e.send(ctx, r, t.header)
		if err != nil || succeeded(resp) {
			return resp, err
		}
		refusal := failure(resp, r.url)
		mayHaveExpired := spent.header == "" && !t.issued.IsZero() && !t.issued.After(started)
		if refusal.Kind != oci.Denied || !mayHaveExpired {
			return nil, refusal
		}
		spent = t
	}
}

var repoInPath = regexp.MustCompile(`^(.+)/(?:manifests|blobs|tags|referrers)/[^/]+$`)

// credentialAt returns the mirror's login for a URL of one of its upstreams. It is anonymous for
// any other URL, so a redirect opens nothing that a client could not ask for by name.
func (s *Set) credentialAt(ctx context.Context, target *url.URL) Credential {
	origins := s.origins()
	if named, err := s.Origin(oci.CanonicalHost(target.Host)); err == nil {
		origins = append(origins, named)
	}
	for _, o := range origins {
		for _, e := range o.endpoints {
			route, underAPI := strings.CutPrefix(target.Path, e.api.Path+e.repoPrefix)
			repo := repoInPath.FindStringSubmatch(route)
			if underAPI && repo != nil && outbound.SameSite(e.api, target) {
				login, _ := e.ownCredential(ctx, repo[1], false) // A failure has been logged, and leaves it anonymous.
				return login
			}
		}
	}
	return anonymous
}
