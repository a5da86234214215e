package node

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/larder/larder/internal/challenge"
	"github.com/larder/larder/registry/oci"
)

// userAgent starts as containerd's does, since a mirror may treat it specially.
const userAgent = "containerd/larder-loadtest"

func (p *pull) urlOf(path string) string {
	repo := p.ref.Repo
	switch {
	case repo.Host == oci.CanonicalHost(p.options.Target.Host):
		return p.options.Target.JoinPath("v2", repo.Name, path).String()
	case p.options.ByPath:
		return p.options.Target.JoinPath("v2", oci.PathPrefix(repo.Host), repo.Name, path).String()
	}
	return p.options.Target.JoinPath("v2", repo.Name, path).String() + "?ns=" + url.QueryEscape(repo.Host)
}

// request returns a successful response, logging in if it is asked to.
func (p *pull) request(ctx context.Context, method, path string, offset int64) (*http.Response, error) {
	for loggedIn := false; ; loggedIn = true {
		p.mu.Lock()
		header := http.Header{"Accept": {Accept}, "Authorization": {p.authorization}}
		p.mu.Unlock()
		if offset > 0 {
			header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
		}
		resp, err := p.send(ctx, method, p.urlOf(path), header)
		if err != nil || resp.StatusCode/100 == 2 {
			return resp, err
		}

		_, _ = io.CopyN(io.Discard, resp.Body, 1<<16)
		_ = resp.Body.Close()
		if resp.StatusCode != http.StatusUnauthorized || loggedIn {
			cause := fmt.Sprint("HTTP ", resp.StatusCode)
			return nil, failure(cause, fmt.Errorf("%s %s: %s", method, p.urlOf(path), resp.Status))
		}

		authorization, err := p.logIn(ctx, challenge.Parse(resp.Header.Values("Www-Authenticate")))
		if err != nil {
			return nil, failure("login", err)
		}
		p.mu.Lock()
		p.authorization = authorization
		p.mu.Unlock()
	}
}

func (p *pull) send(ctx context.Context, method, address string, header http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	req.Header = header
	if header.Get("Authorization") == "" {
		header.Del("Authorization")
	}
	header.Set("User-Agent", userAgent)
	return p.client.Do(req)
}

func (p *pull) logIn(ctx context.Context, asked challenge.Challenge) (authorization string, err error) {
	if p.options.Username != "" {
		authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(p.options.Username+":"+p.options.Password))
	}
	realm, err := url.Parse(asked.Realm)
	if asked.Scheme != "bearer" || err != nil {
		return authorization, err
	}

	query := realm.Query()
	query.Set("service", asked.Service)
	query.Set("scope", cmp.Or(asked.Scope, "repository:"+p.ref.Repo.Name+":pull"))
	realm.RawQuery = query.Encode()
	resp, err := p.send(ctx, http.MethodGet, realm.String(), http.Header{"Authorization": {authorization}})
	if err != nil {
		return "", err
	}
	defer resp.Body.Close() //nolint:errcheck // Only read.

	var reply struct {
		Token       string `json:"token"`
		AccessToken string `json:"access_token"`
	}
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&reply) != nil || reply.Token+reply.AccessToken == "" {
		return "", fmt.Errorf("%s answered %s, with no token", realm.Host, resp.Status)
	}
	return "Bearer " + cmp.Or(reply.Token, reply.AccessToken), nil
}
