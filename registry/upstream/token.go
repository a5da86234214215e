package upstream

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/larder/larder/internal/challenge"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/outbound"
)

const (
	defaultTokenLife = 60 * time.Second // the token specification's
	maxTokenLife     = 12 * time.Hour
	maxTokenBody     = 1 << 20
)

// token is an Authorization header.
type token struct {
	header          string
	issued, renewAt time.Time
}

type tokenKey struct {
	credential Credential
	asked      challenge.Challenge
}

// authorization answers a challenge, with anything but the spent token.
func (e *endpoint) authorization(
	ctx context.Context, r request, c Credential, asked challenge.Challenge, spent token,
) (token, error) {
	switch {
	case c.registryToken != "" && asked.Scheme != "":
		return token{header: "Bearer " + c.registryToken}, nil
	case asked.Scheme == "basic" && c != anonymous:
		return token{header: c.basic()}, nil
	case asked.Scheme != "bearer":
		return token{}, nil
	}

	key := tokenKey{credential: c, asked: asked}
	kept, _ := e.logins.tokens.Get(key)
	if kept.header != spent.header && time.Now().Before(kept.renewAt) {
		return kept, nil
	}

	realm, err := realmOf(asked, r.url)
	if err != nil {
		return token{}, oci.Errorf(oci.Unreachable, "%s names an unusable token service: %w", r.url.Host, err)
	}
	if c.cloud != "" && !c.cloud.Owns(realm) {
		return token{}, oci.Errorf(oci.LoginRejected, "%s names a token service elsewhere: %w",
			r.url.Host, c.cloud.ErrNotOwn(realm.Scheme+"://"+realm.Host))
	}
	service := tokenService{endpoint: e, realm: realm, service: asked.Service}
	return e.logins.fetches.Join(ctx, e.set.owner, key, func(ctx context.Context) (token, error) {
		t, err := service.logIn(ctx, c, asked.Scope)
		if err == nil {
			e.logins.tokens.Add(key, t)
		}
		return t, err
	}).Wait(ctx)
}

func (c Credential) basic() string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(c.Username+":"+c.Password))
}

func realmOf(asked challenge.Challenge, registry *url.URL) (*url.URL, error) {
	realm, err := url.Parse(asked.Realm)
	if err != nil || realm.Host == "" {
		return nil, fmt.Errorf("the realm %.200q is not a URL", asked.Realm)
	}
	return realm, outbound.CheckNoDowngrade(registry, realm)
}

// tokenService is where a Bearer challenge sends a client.
type tokenService struct {
	endpoint *endpoint
	realm    *url.URL
	service  string
}

// logIn gets a token for some scopes, which are separated by spaces. skopeo sends a
// password by GET and containerd by POST, and there are services that take only one.
func (s tokenService) logIn(ctx context.Context, c Credential, scopes string) (token, error) {
	var verdict error
	for _, method := range s.methodsFor(c) {
		t, err := s.ask(ctx, method, c, scopes)
		if err == nil {
			return t, nil
		}
		status := statusOf(err)
		err = s.judge(ctx, method, c, err)
		methodUnknown := status == http.StatusNotFound || status == http.StatusMethodNotAllowed
		if verdict == nil || !methodUnknown && oci.KindOf(verdict) != oci.LoginRejected {
			verdict = err
		}
		if !methodUnknown && oci.KindOf(err) != oci.LoginRejected {
			break
		}
	}
	return token{}, verdict
}

func (s tokenService) methodsFor(c Credential) []string {
	switch {
	case c == anonymous:
		return []string{http.MethodGet}
	case c.refreshToken() != "" || s.endpoint.logins.postFirst.Load():
		return []string{http.MethodPost, http.MethodGet}
	}
	return []string{http.MethodGet, http.MethodPost}
}

// refreshToken follows containerd, to which a password with no user name is one too.
func (c Credential) refreshToken() string {
	if c.Username == "" {
		return cmp.Or(c.IdentityToken, c.Password)
	}
	return c.IdentityToken
}

func (s tokenService) ask(ctx context.Context, method string, c Credential, scopes string) (token, error) {
	now := time.Now()
	body, _, err := s.endpoint.readWhole(maxTokenBody, func(w watch) (*http.Response, error) {
		req, err := s.newRequest(ctx, method, c, scopes)
		if err != nil {
			return nil, networkError(s.realm, err)
		}
		resp, err := s.endpoint.roundTrip(req, w)
		if err == nil && !succeeded(resp) {
			return nil, failure(resp, resp.Request.URL)
		}
		return resp, err
	})
	if err != nil {
		return token{}, err
	}

	var reply struct {
		Token       string      `json:"token"`
		AccessToken string      `json:"access_token"`
		ExpiresIn   json.Number `json:"expires_in"`
	}
	// The decoder's error is left out, since it could quote the token.
	err = json.NewDecoder(bytes.NewReader(body)).Decode(&reply)
	secret := cmp.Or(reply.Token, reply.AccessToken)
	if err != nil || secret == "" {
		return token{}, oci.Errorf(oci.Unreachable, "the token service at %s sent no token", s.realm.Host)
	}

	life := defaultTokenLife
	if seconds, _ := reply.ExpiresIn.Float64(); seconds > 0 {
		life = time.Duration(min(seconds, maxTokenLife.Seconds()) * float64(time.Second))
	}
	return token{header: "Bearer " + secret, issued: now, renewAt: now.Add(life * 9 / 10)}, nil
}

func (s tokenService) newRequest(
	ctx context.Context, method string, c Credential, scopes string,
) (*http.Request, error) {
	values := s.realm.Query()
	if s.service != "" {
		values.Set("service", s.service)
	}
	if method == http.MethodPost {
		return s.newPost(ctx, values, c, scopes)
	}
	if c.Username != "" {
		values.Set("account", c.Username)
	}
	if scopes != "" {
		values["scope"] = strings.Fields(scopes)
	}
	target := *s.realm
	target.RawQuery = values.Encode()
	req, err := http.NewRequestWithContext(ctx, method, target.String(), nil)
	if err == nil && c != anonymous {
		req.Header.Set("Authorization", c.basic())
	}
	return req, err
}

func (s tokenService) newPost(
	ctx context.Context, form url.Values, c Credential, scopes string,
) (*http.Request, error) {
	form.Set("client_id", "larder")
	if scopes != "" {
		form.Set("scope", scopes)
	}
	if refreshToken := c.refreshToken(); refreshToken != "" {
		form.Set("grant_type", "refresh_token")
		form.Set("refresh_token", refreshToken)
	} else {
		form.Set("grant_type", "password")
		form.Set("username", c.Username)
		form.Set("password", c.Password)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.realm.String(), strings.NewReader(form.Encode()))
	if err == nil {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	return req, err
}

// judge turns a token service's failure into the failure of the pull.
func (s tokenService) judge(ctx context.Context, method string, c Credential, err error) error {
	status := statusOf(err)
	if status == 0 {
		return err
	}
	// Not wrapped: callers must not take this status for the registry's own.
	verdict := oci.Errorf(oci.KindOf(err), "logging in: %s", err.Error())
	verdict.RetryAt = oci.RetryAt(err)
	switch {
	case verdict.Kind == oci.NotFound:
		verdict.Kind = oci.Unreachable // A missing token service says nothing about the image.
	case s.blocked(ctx, answerOf(err)):
		return oci.Errorf(oci.Unreachable, "a firewall or proxy blocks the token service: %s", err.Error())
	case c != anonymous && (verdict.Kind == oci.Denied || status == http.StatusBadRequest):
		// This can stand for a bad password, or for one repository that a good one may not read.
		verdict.Kind = oci.Denied
		_, aloneErr := s.ask(ctx, method, c, "")
		if oci.KindOf(aloneErr) == oci.Denied {
			verdict.Kind = oci.LoginRejected
		} else if aloneErr != nil && status != http.StatusForbidden {
			return oci.Errorf(oci.LoginRejected, "%w, and %w", verdict.Err, errMayBeOneRepo)
		}
	}
	return verdict
}

// ForgetToken makes the next request for repo log in again, since a token outlives the password that got it.
func (o *Origin) ForgetToken(repo oci.Repo) {
	for _, route := range []string{"manifests", "tags"} {
		asked := o.home.logins.expectedChallenge(request{source: o.homeSource(repo), route: route})
		o.home.logins.tokens.Remove(tokenKey{credential: o.client, asked: asked})
	}
}
