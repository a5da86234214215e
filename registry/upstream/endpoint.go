package upstream

import (
	"crypto/tls"
	"log/slog"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/larder/larder/registry/upstream/internal/credentials"
	"github.com/larder/larder/registry/upstream/internal/outbound"
	"github.com/larder/larder/registry/upstream/internal/ratelimit"
)

const maxLimiters = 256

// endpoint is one address of an upstream, with its own connections, login and health.
type endpoint struct {
	address
	upstream *upstream
	set      *Set
	log      *slog.Logger

	network     *outbound.Client
	capacity    *capacity
	credentials *credentials.Cache // nil if the mirror has no login here
	logins      *logins
	limiters    *lru.Cache[Credential, *ratelimit.Limiter] // for the logins that have had a 429
	health      health

	speed         speed
	lastBlobBytes atomic.Int64 // when some last came, in Unix nanoseconds
	noBlobHead    atomic.Bool
	sparing       sync.Mutex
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

func newEndpoint(u *upstream, at address, t template) *endpoint {
	e := &endpoint{
		address: at, upstream: u, set: u.set, log: u.log,
		network: outbound.New(outbound.Config{
			Home: at.api, Trusted: t.trusted, TLS: t.tls,
			Allowed: u.set.config.AllowNetworks, Proxy: u.set.proxy, Dial: u.set.config.Dial,
		}),
		capacity: newCapacity(t.maxRequests()),
		logins:   newLogins(),
		limiters: newLRU[Credential, *ratelimit.Limiter](maxLimiters),
	}
	e.credentials = e.newCredentials(t.Upstream)
	return e
}
