package registrytest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Auth is how an upstream asks clients to log in.
type Auth int

// The ways of logging in.
const (
	NoAuth Auth = iota
	Bearer      // a token for everything, which anonymous clients get for public repositories
	Basic       // a password for private repositories
)

type account struct {
	password string
	repos    []string
}

type grant struct {
	scopes  []string
	expires time.Time
}

// SetAccount makes the repositories private, and readable by this user. The
// password also works as an OAuth refresh token. An earlier account of that name is replaced.
func (u *Upstream) SetAccount(user, password string, repos ...string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.accounts[user] = account{password: password, repos: repos}
	for _, name := range repos {
		u.repo(name).private = true
	}
}

// ExpireTokens ends every token that has been issued.
func (u *Upstream) ExpireTokens() {
	u.mu.Lock()
	defer u.mu.Unlock()
	clear(u.tokens)
}

// logIn reports whether r's credentials, if it has any, are valid, and whether
// it may read repo. The caller holds u.mu.
func (u *Upstream) logIn(r *http.Request, repo string) (valid, mayRead bool) {
	public := u.repos[repo] == nil && !u.options.HideMissing || u.repos[repo] != nil && !u.repos[repo].private
	user, password, given := r.BasicAuth()
	if r.PostFormValue("grant_type") == "password" {
		user, password, given = r.PostFormValue("username"), r.PostFormValue("password"), true
	}
	if refresh := r.PostFormValue("refresh_token"); refresh != "" {
		password, given = refresh, true
		for name, a := range u.accounts {
			if a.password == refresh {
				user = name
			}
		}
	}
	a, exists := u.accounts[user]
	valid = !given || exists && a.password == password
	return valid, valid && (public || slices.Contains(a.repos, repo))
}

// scopeFor is what a token needs for a section of a repository, such as "tags".
func (u *Upstream) scopeFor(repo, section string) string {
	if u.options.GatewayScopes {
		repo = repo[strings.IndexByte(repo, '/')+1:]
	}
	if u.options.MetadataScope && section == "tags" {
		return "repository:" + repo + ":metadata_read"
	}
	return "repository:" + repo + ":pull"
}

// repoOf is the repository that a scope is for. The caller holds u.mu.
func (u *Upstream) repoOf(scope string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(scope, "repository:"), ":")
	if u.options.GatewayScopes {
		for repo := range u.repos {
			if u.scopeFor(repo, "") == "repository:"+name+":pull" {
				return repo
			}
		}
	}
	return name
}

func (u *Upstream) serveToken(w http.ResponseWriter, r *http.Request) {
	if u.options.TokenByPost && r.Method != http.MethodPost {
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	}
	_ = r.ParseForm() // A malformed form asks for nothing.
	if u.options.PasswordByPost && r.Method != http.MethodPost {
		r = r.Clone(r.Context())
		r.Header.Del("Authorization")
	}
	user, _, _ := r.BasicAuth()
	namesAccount := r.Method == http.MethodGet && r.Form.Get("account") == user
	if u.options.NeedsAccount && !namesAccount {
		refuse(w, http.StatusUnauthorized, "UNAUTHORIZED")
		return
	}

	secret := rand.Text()
	g := grant{expires: time.Now().Add(cmp.Or(u.options.TokenLife, 24*time.Hour))}
	u.mu.Lock()
	valid, _ := u.logIn(r, "")
	for scope := range strings.FieldsSeq(strings.Join(r.Form["scope"], " ")) {
		if _, mayRead := u.logIn(r, u.repoOf(scope)); mayRead {
			g.scopes = append(g.scopes, scope)
		}
	}
	u.tokens[secret] = g
	u.mu.Unlock()

	if !valid {
		refuse(w, http.StatusUnauthorized, "UNAUTHORIZED")
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(encode(struct {
		Token       string `json:"token"`
		AccessToken string `json:"access_token"`
		ExpiresIn   int    `json:"expires_in,omitempty"`
	}{secret, secret, int(u.options.TokenLife.Seconds())}))
}

// admit answers a request that may not read a section of repo. Both are empty for the ping.
func (u *Upstream) admit(w http.ResponseWriter, r *http.Request, repo, section string) bool {
	u.mu.Lock()
	header := r.Header.Get("Authorization")
	valid, mayRead := u.logIn(r, repo)
	challenge := `Basic realm="registrytest"`
	if u.options.Auth == Bearer {
		g := u.tokens[strings.TrimPrefix(header, "Bearer ")]
		valid = time.Now().Before(g.expires)
		mayRead = valid && slices.Contains(g.scopes, u.scopeFor(repo, section))
		// The query, with its comma, is a quirk of nvcr.io.
		challenge = fmt.Sprintf(`Bearer realm="%s%s/token?for=a,b",service="registrytest"`, u.scheme(), r.Host)
		if repo != "" {
			challenge += fmt.Sprintf(`,scope=%q`, u.scopeFor(repo, section))
		}
	}
	u.mu.Unlock()

	if repo == "" {
		mayRead = valid && header != ""
	}
	switch {
	case mayRead || u.options.Auth == NoAuth:
		return true
	case header != "" && !valid && u.options.ExpiredStatus != 0:
		refuse(w, u.options.ExpiredStatus, "DENIED")
	case repo != "" && u.options.RefusalStatus != 0:
		refuse(w, u.options.RefusalStatus, "DENIED")
	default:
		w.Header().Set("Www-Authenticate", challenge)
		refuse(w, http.StatusUnauthorized, "UNAUTHORIZED")
	}
	return false
}
