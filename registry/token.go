package registry

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/larder/larder/registry/access"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
)

const (
	tokenPath = "/token"
	// maxCredentialSize is several times a cloud's JSON key, and keeps a token within the header limit.
	maxCredentialSize = 16 << 10
)

// serveToken takes containerd's OAuth form as well as GET with Basic.
func (h *handler) serveToken(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	r.Body = http.MaxBytesReader(w, r.Body, 4*maxCredentialSize)
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(10 * time.Second))
	formErr := r.ParseForm()

	var c upstream.Credential
	c.Username, c.Password, _ = r.BasicAuth()
	if r.Method == http.MethodPost {
		c.Username = cmp.Or(r.PostForm.Get("username"), c.Username)
		c.Password = cmp.Or(r.PostForm.Get("password"), c.Password)
		c.IdentityToken = r.PostForm.Get("refresh_token")
	}
	if formErr != nil || len(c.Username)+len(c.Password)+len(c.IdentityToken) > maxCredentialSize {
		writeError(w, http.StatusBadRequest, "UNSUPPORTED",
			"the form cannot be read, or the credentials are larger than 16 KiB")
		return
	}

	repo, err := h.router.scoped(r.Form["scope"], r.Form.Get("ns"))
	if repo == (oci.Repo{}) {
		c = upstream.Credential{} // With no repository there is no upstream to ask, and nothing to read.
	} else if err == nil && c != (upstream.Credential{}) {
		err = h.gate.grants.Screen(r.Context(), repo, c)
	}
	if kind := oci.KindOf(err); kind == oci.Denied || kind == oci.LoginRejected {
		h.log.Warn("a client's credentials were refused", "repo", repo, "client", r.RemoteAddr, "cause", err)
		writeError(w, http.StatusUnauthorized, "UNAUTHORIZED", err.Error())
		return
	}
	if err != nil {
		writeFailure(w, tagsRoute, err)
		return
	}

	token := h.gate.tokens.Issue(repo, c)
	writeJSON(w, http.StatusOK, struct {
		Token       string    `json:"token"`
		AccessToken string    `json:"access_token"`
		ExpiresIn   int       `json:"expires_in"`
		IssuedAt    time.Time `json:"issued_at"`
	}{token, token, int(access.TokenLife.Seconds()), time.Now().UTC()})
}

// scoped reads the first repository in the scopes as a path would be read. It is zero if there is none.
func (rt router) scoped(scopes []string, ns string) (oci.Repo, error) {
	for scope := range strings.FieldsSeq(strings.Join(scopes, " ")) {
		if rest, ok := strings.CutPrefix(scope, "repository:"); ok {
			name := rest[:max(0, strings.LastIndexByte(rest, ':'))]
			return oci.NewRepo(rt.upstreamOf(name, oci.CanonicalHost(ns)))
		}
	}
	return oci.Repo{}, nil
}
