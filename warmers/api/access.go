package api

import (
	"context"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/larder/larder/internal/setting"
)

// KubernetesTokenHeader carries a ServiceAccount's token, since the Kubernetes service proxy drops Authorization.
const KubernetesTokenHeader = "X-Larder-Kubernetes-Token"

// Access decides who may use the API. With no token it is open on loopback, and off elsewhere.
type Access struct {
	// Loopback is set if the listener is on a loopback address.
	Loopback bool
	// Token, if set, gives the bearer token. It is asked for each request, so it can be rotated.
	Token func() (string, error)
	// NotificationToken, if set, gives the one token that [NotificationsPath] takes.
	NotificationToken func() (string, error)
	// Kubernetes, if set, decides on each request that has a [KubernetesTokenHeader]. It refuses
	// with a [*Problem]. A caller that is not an admin may only read, and may not export.
	Kubernetes func(ctx context.Context, token string) (admin bool, err error)
}

func (a Access) guard(serve func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		role, err := a.admit(w, r)
		if err == nil {
			err = serve(w, r.WithContext(context.WithValue(r.Context(), roleKey{}, role)))
		}
		if err != nil {
			writeProblem(w, err)
		}
	})
}

// role is what a caller may do.
type role string

const (
	adminRole  role = "admin"
	readerRole role = "reader"
)

type roleKey struct{}

// roleOf is for a request that has passed the guard.
func roleOf(r *http.Request) role { return r.Context().Value(roleKey{}).(role) }

func (a Access) admit(w http.ResponseWriter, r *http.Request) (role, error) {
	switch {
	case r.Pattern == NotificationsPath:
		return "", a.admitNotification(w, r)
	case a.Kubernetes != nil && r.Header.Get(KubernetesTokenHeader) != "":
		return a.checkAccount(r)
	}
	return adminRole, a.checkAdmin(w, r)
}

func (a Access) checkAdmin(w http.ResponseWriter, r *http.Request) error {
	switch {
	case a.Token != nil:
		return a.checkToken(w, r)
	case a.Kubernetes != nil && !a.Loopback:
		return problemf(http.StatusUnauthorized, "on this address the API needs a token in %s", KubernetesTokenHeader)
	case !a.Loopback:
		return problemf(http.StatusForbidden,
			"the API is off: on an address other than loopback it needs %s", setting.Name("--admin-token-file"))
	// A web page can make its own name resolve to loopback.
	case !isLoopbackName((&url.URL{Host: r.Host}).Hostname()):
		return problemf(http.StatusForbidden, "the Host %.200q is not a loopback name", r.Host)
	case crossSite(r):
		return problemf(http.StatusForbidden, "requests from other sites are refused")
	}
	return nil
}

func (a Access) checkAccount(r *http.Request) (role, error) {
	admin, err := a.Kubernetes(r.Context(), r.Header.Get(KubernetesTokenHeader))
	if err != nil || admin {
		return adminRole, err
	}
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	// The route decides, not the path: a list can be named export.
	exports := strings.HasSuffix(r.Pattern, "/export")
	if !reads || exports {
		return "", problemf(http.StatusForbidden,
			"the reader account may only read; changes and exports need the admin account")
	}
	return readerRole, nil
}

func (a Access) checkToken(w http.ResponseWriter, r *http.Request) error {
	token, err := a.Token()
	if err != nil {
		return problemf(http.StatusServiceUnavailable, "the server cannot read its admin token")
	}
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || !isToken(given, token) {
		return challenge(w, "the bearer token is missing or wrong")
	}
	return nil
}

func isToken(given, token string) bool {
	return subtle.ConstantTimeCompare([]byte(strings.TrimSpace(given)), []byte(token)) == 1
}

// challenge refuses a request, and asks for a token.
func challenge(w http.ResponseWriter, detail string) error {
	w.Header().Set("Www-Authenticate", `Bearer realm="larder"`)
	return problemf(http.StatusUnauthorized, "%s", detail)
}

func isLoopbackName(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// crossSite applies net/http's test to reads as well as to changes.
func crossSite(r *http.Request) bool {
	asChange := *r
	asChange.Method = http.MethodPost
	return new(http.CrossOriginProtection).Check(&asChange) != nil
}
