package upstream

import (
	"crypto/tls"
	"log/slog"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/upstream/internal/cloud"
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
	cloud       cloud.Name         // empty unless that login is a cloud's
	logins      *logins
	limiters    *lru.Cache[Credential, *ratelimit.Limiter] // for the logins that have had a 429
	health      health

	speed      speed
	failureLog rate.Sometimes
	noBlobHead atomic.Bool
	quota      *quotaTracker
}

// template is an Upstream with its files read.
type template struct {
	Upstream
	endpoints []endpointTemplate
	// trusted is set where the operator named the host itself, so that its
	// address is their choice and not a client's.
	trusted bool
}

type endpointTemplate struct {
	EndpointConfig
	tls *tls.Config
}

func newTemplate(u Upstream, configured bool) (template, error) {
	t := template{Upstream: u, trusted: configured && !u.wildcard()}
	for _, settings := range u.endpoints() {
		config, err := settings.tlsConfig()
		if err == nil && settings.PasswordFile != "" {
			_, err = credentials.ReadPassword(settings.PasswordFile)
		}
		if err != nil {
			return template{}, err
		}
		t.endpoints = append(t.endpoints, endpointTemplate{EndpointConfig: settings, tls: config})
	}
	return t, nil
}

func newEndpoint(u *upstream, at address, own endpointTemplate, t template, isHome bool) *endpoint {
	e := &endpoint{
		address:  at,
		upstream: u,
		set:      u.set,
		log:      u.log,
		network: outbound.New(outbound.Config{
			Home:    at.api,
			Trusted: t.trusted,
			TLS:     own.tls,
			Allowed: u.set.config.AllowNetworks,
			Proxy:   u.set.proxy,
			Dial:    u.set.config.Dial,
		}),
		capacity:   newCapacity(t.maxRequests()),
		failureLog: rate.Sometimes{Interval: time.Minute},
		logins:     newLogins(),
		limiters:   bounded.NewLRU[Credential, *ratelimit.Limiter](maxLimiters),
		quota:      newQuotaTracker(u.name),
	}
	if len(t.endpoints) > 1 {
		e.log = e.log.With("url", at.apiURL())
	}
	e.cloud = e.cloudOf(own.EndpointConfig)
	e.credentials = e.newCredentials(own, isHome)
	return e
}
