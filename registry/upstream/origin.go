package upstream

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"net/url"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/credentials"
	"github.com/larder/larder/registry/upstream/internal/outbound"
)

// Origin is one upstream registry.
type Origin struct {
	*site
	client Credential // if set, it is used in place of the mirror's own login
}

// As returns the origin as a client with those credentials sees it. It never falls back to another login.
func (o *Origin) As(c Credential) *Origin { return &Origin{site: o.site, client: c} }

// site is what all who use one upstream share.
type site struct {
	set      *Set
	host     string
	label    string
	endpoint endpoint
	log      *slog.Logger

	network     *outbound.Client
	slots       *slots
	bandwidth   *rate.Limiter // nil for no limit
	health      health
	credentials *ownCredentials
	logins      *logins
	noBlobHead  atomic.Bool
	sparing     sync.Mutex
}

// template is an Upstream with its files read.
type template struct {
	Upstream
	tls *tls.Config
	// trusted is set where the operator named the host itself, so that its
	// address is their choice and not a client's.
	trusted bool
}

func newTemplate(u Upstream, configured bool) (template, error) {
	config, err := u.tlsConfig()
	if err == nil && u.PasswordFile != "" {
		_, err = credentials.ReadPassword(u.PasswordFile)
	}
	return template{Upstream: u, tls: config, trusted: configured && !u.wildcard()}, err
}

func (s *Set) newOrigin(host string, t template) (*Origin, error) {
	at, err := t.endpoint(host)
	if err != nil {
		return nil, err
	}
	o := &Origin{site: &site{
		set: s, host: host, label: t.Name, endpoint: at, log: s.config.Log.With("upstream", host),
		network: outbound.New(outbound.Config{
			Home: at.api, Trusted: t.trusted, Allowed: s.config.AllowNetworks, TLS: t.tls, Proxy: s.proxy, Dial: s.config.Dial,
		}),
		slots:  newSlots(cmp.Or(t.MaxRequests, defaultMaxRequests)),
		logins: newLogins(),
	}}
	if perSecond, _ := t.bandwidth(); perSecond > 0 { // It has been validated.
		o.bandwidth = rate.NewLimiter(rate.Limit(perSecond), int(max(16<<10, perSecond/50)))
	}
	o.credentials = newOwnCredentials(o, t.Upstream)
	return o, nil
}

// Label is the configured name that allows this origin. There are few of
// them, so it can label metrics.
func (o *Origin) Label() string { return o.label }

// request is a call to the registry's API.
type request struct {
	method    string
	repo      string // as the upstream names it
	url       *url.URL
	accept    string
	span      string // a Range header
	bulk      bool   // the body is a blob's
	anonymous bool   // leave the mirror's credentials out
	// signed, if set, keeps where the registry redirected to, for the next request for the same blob.
	signed *atomic.Pointer[url.URL]
}

func (o *Origin) newRequest(method string, repo oci.Repo, route, target string) request {
	name := o.endpoint.repoPrefix + repo.Name
	return request{method: method, repo: name, url: o.endpoint.api.JoinPath(name, route, target)}
}
