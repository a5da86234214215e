package upstream

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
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
	credential     Credential
	realm, service string
	repo           string
}

// authorization answers a challenge, with anything but the spent token.
func (e *endpoint) authorization(ctx context.Context, r request, c Credential, asked challenge.Challenge, spent token) (token, error) {
	switch {
	case c.registryToken != "" && asked.Scheme != "":
		return token{header: "Bearer " + c.registryToken}, nil
	case asked.Scheme == "basic" && c != anonymous:
		return token{header: c.basic()}, nil
	case asked.Scheme != "bearer":
		return token{}, nil
	}
	key := tokenKey{credential: c, realm: asked.Realm, service: asked.Service, repo: r.repo}
	e.logins.mu.Lock()
	kept, _ := e.logins.tokens.Get(key)
	e.logins.mu.Unlock()
	if kept.header != spent.header && time.Now().Before(kept.renewAt) {
		return kept, nil
	}
	return e.logins.fetches.Join(ctx, e.set.owner, key, func(ctx context.Context) (token, error) {
		t, err := e.fetchToken(ctx, r, c, asked)
		if err == nil {
			e.logins.mu.Lock()
			e.logins.tokens.Add(key, t)
			e.logins.mu.Unlock()
		}
		return t, err
	}).Wait(ctx)
}

func (c Credential) basic() string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(c.Username+":"+c.Password))
}

func (e *endpoint) fetchToken(ctx context.Context, r request, c Credential, asked challenge.Challenge) (token, error) {
	req, err := tokenRequest(ctx, r, c, asked)
	if err != nil {
		return token{}, oci.Errorf(oci.Unreachable, "%s names an unusable token service: %w", r.url.Host, err)
	}
	now := time.Now()
	resp, err := e.roundTrip(req)
	if err != nil {
		return token{}, err
	}
	if !succeeded(resp) {
		return token{}, e.tokenFailure(ctx, resp, r, c, asked)
	}
	defer discard(resp)
	var reply struct {
		Token       string      `json:"token"`
		AccessToken string      `json:"access_token"`
		ExpiresIn   json.Number `json:"expires_in"`
	}
	// The decoder's error is left out, since it could quote the token.
	if json.NewDecoder(io.LimitReader(resp.Body, maxTokenBody)).Decode(&reply) != nil || reply.Token+reply.AccessToken == "" {
		return token{}, oci.Errorf(oci.Unreachable, "the token service at %s sent no token", req.URL.Host)
	}
	life := defaultTokenLife
	if seconds, _ := reply.ExpiresIn.Float64(); seconds > 0 {
		life = time.Duration(min(seconds, maxTokenLife.Seconds()) * float64(time.Second))
	}
	return token{header: "Bearer " + cmp.Or(reply.Token, reply.AccessToken), issued: now, renewAt: now.Add(life * 9 / 10)}, nil
}

func tokenRequest(ctx context.Context, r request, c Credential, asked challenge.Challenge) (*http.Request, error) {
	realm, err := url.Parse(asked.Realm)
	if err != nil || realm.Host == "" {
		return nil, fmt.Errorf("the realm %.200q is not a URL", asked.Realm)
	}
	if err := outbound.CheckNoDowngrade(r.url, realm); err != nil {
		return nil, err
	}
	query := realm.Query()
	if r.repo != "" {
		query.Set("scope", cmp.Or(asked.Scope, "repository:"+r.path()+":pull"))
	}
	if asked.Service != "" {
		query.Set("service", asked.Service)
	}
	if c.IdentityToken != "" {
		query.Set("grant_type", "refresh_token")
		query.Set("refresh_token", c.IdentityToken)
		query.Set("client_id", "larder")
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, realm.String(), strings.NewReader(query.Encode()))
		if err == nil {
			req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		}
		return req, err
	}
	realm.RawQuery = query.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, realm.String(), nil)
	if err == nil && c != anonymous {
		req.Header.Set("Authorization", c.basic())
	}
	return req, err
}

func (e *endpoint) tokenFailure(ctx context.Context, resp *http.Response, r request, c Credential, asked challenge.Challenge) error {
	err := failure(resp, request{url: resp.Request.URL})
	switch status := resp.StatusCode; {
	case c != anonymous && (err.Kind == oci.Denied || status == http.StatusBadRequest):
		// This can stand for a bad password, or for one repository that a good one may not read.
		err.Kind = oci.Denied
		if alone := e.loginAlone(ctx, r, c, asked); alone == oci.Denied || alone != "" && status != http.StatusForbidden {
			err.Kind = oci.LoginRejected
		}
	case err.Kind == oci.NotFound:
		err.Kind = oci.Unreachable // A missing token service says nothing about the image.
	}
	// Not wrapped: callers must not take this status for the registry's own.
	err.Err = fmt.Errorf("logging in: %s", err.Err.Error())
	return err
}

// loginAlone asks for a token with no scope, and returns the kind of failure, if any.
func (e *endpoint) loginAlone(ctx context.Context, r request, c Credential, asked challenge.Challenge) oci.Kind {
	r.repo, asked.Scope = "", ""
	req, err := tokenRequest(ctx, r, c, asked)
	if err != nil {
		return oci.KindOf(err)
	}
	resp, err := e.roundTrip(req)
	if err != nil {
		return oci.KindOf(err)
	}
	if succeeded(resp) {
		discard(resp)
		return ""
	}
	return failure(resp, request{url: req.URL}).Kind
}

// ForgetToken makes the next request for repo log in again, since a token outlives the password that got it.
func (o *Origin) ForgetToken(repo oci.Repo) {
	for _, e := range o.endpoints {
		e.logins.mu.Lock()
		known := e.logins.challenge
		e.logins.tokens.Remove(tokenKey{credential: o.client, realm: known.Realm, service: known.Service, repo: repo.Name})
		e.logins.mu.Unlock()
	}
}
