// Package cloudtest stands in for the registries and identity services of AWS, Google and Azure, on loopback.
// It follows the vendors' documented protocols.
package cloudtest

import (
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

// Identity is a way in which a pod gets its identity.
type Identity string

// The kinds of workload identity.
const (
	IRSA        Identity = "IRSA"
	PodIdentity Identity = "EKS Pod Identity"
	GKE         Identity = "GKE"
	Entra       Identity = "Entra Workload ID"
)

// Identities lists them all.
var Identities = []Identity{IRSA, PodIdentity, GKE, Entra}

// Repo is the registry's one private repository.
const Repo = "team/app"

// Stranger is a host that is nobody's registry, though it is under one of AWS's domains. It leads to the same stand-in.
const Stranger = "bucket.s3.eu-west-1.amazonaws.com"

const backendUser, backendPassword = "cloud", "only-the-front-knows-this"

// Cloud is a registry under its real name, with the identity service that issues its tokens.
type Cloud struct {
	// Registry holds the content.
	Registry *registrytest.Upstream
	// Host is the registry's name, Wildcard an upstream that matches it, and Service its value of "credentials".
	Host, Wildcard, Service string
	// CAFile certifies all the stand-ins.
	CAFile string
	// Env points the vendor's library, and all HTTPS, at the stand-ins. Its entries are NAME=VALUE.
	Env []string
	// IdentityDown makes the identity service refuse every call.
	IdentityDown atomic.Bool
	// Issued counts the registry's tokens, and Expired the requests that came with one that had ended.
	Issued, Expired atomic.Int64
	// Leaked counts the requests to Stranger that had a login.
	Leaked atomic.Int64

	t         testing.TB
	tokenLife time.Duration
	username  string
	identity  *http.ServeMux
	front     *httptest.Server

	mu      sync.Mutex
	secrets []string
	expires map[string]time.Time // by the registry's tokens
	realm   string
}

// Start starts a cloud whose registry's tokens last for tokenLife.
func Start(t testing.TB, identity Identity, tokenLife time.Duration) *Cloud {
	authority, err := registrytest.NewAuthority()
	require.NoError(t, err)
	c := &Cloud{
		t:         t,
		tokenLife: tokenLife,
		CAFile:    rig.File(t, string(authority.PEM())),
		identity:  http.NewServeMux(),
		expires:   map[string]time.Time{},
	}
	plain := httptest.NewServer(http.HandlerFunc(c.serveIdentity))
	t.Cleanup(plain.Close)
	c.front = httptest.NewUnstartedServer(nil)
	c.Env = c.isolatedEnv(plain.URL)

	options := registrytest.Options{TLS: true, Authority: authority, Auth: registrytest.Bearer, TokenLife: tokenLife}
	switch identity {
	case IRSA, PodIdentity:
		options.Auth = registrytest.Basic
		c.standInForAWS(identity, plain.URL)
	case GKE:
		c.standInForGoogle()
	case Entra:
		c.standInForAzure()
	}
	c.Registry = rig.Upstream(t, options)
	c.Registry.SetAccount(backendUser, backendPassword, Repo)
	c.startFront(authority)
	return c
}

// isolatedEnv keeps the libraries from the machine's own identity, and from any real metadata service.
func (c *Cloud) isolatedEnv(plainURL string) []string {
	proxy := httptest.NewServer(http.HandlerFunc(c.tunnel))
	c.t.Cleanup(proxy.Close)
	return []string{
		"HOME=" + c.t.TempDir(), "HTTPS_PROXY=" + proxy.URL, "NO_PROXY=", "no_proxy=",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ENDPOINT_URL_STS=" + plainURL, "AWS_ENDPOINT_URL_ECR=" + plainURL,
		"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_PROFILE=",
		"AWS_CONFIG_FILE=", "AWS_SHARED_CREDENTIALS_FILE=", "AWS_WEB_IDENTITY_TOKEN_FILE=",
		"GCE_METADATA_HOST=" + plainURL[len("http://"):], "GOOGLE_APPLICATION_CREDENTIALS=",
		"AZURE_TOKEN_CREDENTIALS=WorkloadIdentityCredential",
	}
}

// tunnel is an HTTPS proxy that leads every name to the front.
func (c *Cloud) tunnel(w http.ResponseWriter, r *http.Request) {
	front, err := new(net.Dialer).DialContext(r.Context(), "tcp", c.front.Listener.Addr().String())
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	client, _, _ := http.NewResponseController(w).Hijack() // HTTP/1 allows it.
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go relay(front, client)
	relay(client, front)
}

// startFront serves the registry's name. It takes the cloud's tokens, and logs in to the registry behind it.
func (c *Cloud) startFront(authority *registrytest.Authority) {
	cert, key, err := authority.Issue(c.Host, Stranger, "127.0.0.1")
	require.NoError(c.t, err)
	pair, err := tls.X509KeyPair(cert, key)
	require.NoError(c.t, err)
	backend, err := url.Parse(c.Registry.URL)
	require.NoError(c.t, err)

	registry := httputil.NewSingleHostReverseProxy(backend)
	registry.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authority.Pool()}, DisableKeepAlives: true}
	c.front.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, pattern := c.identity.Handler(r); pattern != "" {
			c.serveIdentity(w, r)
		} else if c.admit(w, r) {
			registry.ServeHTTP(w, r)
		}
	})
	c.front.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	c.front.StartTLS()
	c.t.Cleanup(c.front.Close)
}

func (c *Cloud) serveIdentity(w http.ResponseWriter, r *http.Request) {
	if c.IdentityDown.Load() {
		http.Error(w, "the identity service is down", http.StatusForbidden)
		return
	}
	c.identity.ServeHTTP(w, r)
}

func (c *Cloud) admit(w http.ResponseWriter, r *http.Request) bool {
	user, token, hasLogin := r.BasicAuth()
	c.mu.Lock()
	expires, known := c.expires[token]
	realm := c.realm
	c.mu.Unlock()

	switch {
	case r.Host == Stranger:
		if hasLogin || r.Method == http.MethodPost {
			c.Leaked.Add(1)
		}
		w.Header().Set("Www-Authenticate", `Basic realm="stranger"`)
		refuse(w, http.StatusUnauthorized, "UNAUTHORIZED", "log in")
	case realm != "":
		w.Header().Set("Www-Authenticate", `Bearer realm="`+realm+`"`)
		refuse(w, http.StatusUnauthorized, "UNAUTHORIZED", "log in")
	case known && time.Now().After(expires):
		c.Expired.Add(1)
		refuse(w, http.StatusForbidden, "DENIED", "the token has expired")
	case known && user == c.username:
		r.SetBasicAuth(backendUser, backendPassword)
		return true
	default:
		return true
	}
	return false
}

func refuse(w http.ResponseWriter, status int, code, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, `{"errors": [{"code": "`+code+`", "message": "`+message+`"}]}`)
}

// SendLoginsTo makes the registry name another token service.
func (c *Cloud) SendLoginsTo(realm string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.realm = realm
}

// newSecret returns a value that must show in no log and no file of Larder's.
func (c *Cloud) newSecret() string { return c.keepSecret(rand.Text()) }

func (c *Cloud) keepSecret(secret string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.secrets = append(c.secrets, secret)
	return secret
}

// Secrets lists every token and key that has been given out.
func (c *Cloud) Secrets() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.secrets)
}

// issue makes a token for the registry, in the form that spell gives it.
func (c *Cloud) issue(spell func(secret string, expires time.Time) string) (token string, expires time.Time) {
	expires = time.Now().Add(c.tokenLife)
	token = c.keepSecret(spell(rand.Text(), expires))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expires[token] = expires
	c.Issued.Add(1)
	return token, expires
}

func opaque(secret string, _ time.Time) string { return secret }
