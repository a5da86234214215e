package server

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry"
	"github.com/larder/larder/registry/access"
)

// accessSettings say who may pull.
type accessSettings struct {
	clientCredentials bool
	allowPlaintext    bool
	externalURL       string
	htpasswd          string
	grantTTL          time.Duration
	grantGrace        time.Duration
	pullTLS           tlsSettings
	adminTLS          tlsSettings
	// hashRounds is set only by tests.
	hashRounds int
}

func (a *accessSettings) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&a.clientCredentials, "client-credentials", false,
		"cache private images, and authorize each client by its own credentials")
	flags.DurationVar(&a.grantTTL, "grant-ttl", time.Minute,
		"how long before a client's credentials are checked with the upstream again")
	flags.DurationVar(&a.grantGrace, "grant-grace", 24*time.Hour,
		"how long credentials that the upstream accepted keep working while it is down")
	flags.StringVar(&a.externalURL, "external-url", "",
		"`URL` at which clients reach the pull API, if it is behind a proxy or an ingress")
	flags.StringVar(&a.htpasswd, "htpasswd", "", "`file` of the users who may pull, with bcrypt hashes")
	flags.BoolVar(&a.allowPlaintext, "allow-plaintext-credentials", false,
		"accept credentials over plain HTTP on an address other than loopback")
	a.pullTLS.addFlags(flags, "", "pull")
	a.adminTLS.addFlags(flags, "admin-", "admin")
}

func (a *accessSettings) check(listen string) error {
	host, _, _ := net.SplitHostPort(listen) // Listening reports a malformed address.
	confidential := a.pullTLS.cert != "" || host == "localhost" || net.ParseIP(host).IsLoopback()
	takesLogins := a.clientCredentials || a.htpasswd != ""
	a.externalURL = strings.TrimSuffix(a.externalURL, "/")
	_, isBaseURL := text.ParseBaseURL(a.externalURL)
	switch {
	case a.externalURL != "" && !isBaseURL:
		return errors.New("--external-url must be http[s]://HOST[:PORT]")
	case a.grantTTL < 0 || a.grantGrace < 0:
		return errors.New("--grant-ttl and --grant-grace cannot be negative")
	case a.clientCredentials && a.htpasswd != "":
		return errors.New("--client-credentials and --htpasswd exclude each other: a client sends only one login")
	case takesLogins && !confidential && !a.allowPlaintext:
		return fmt.Errorf("clients would send their secrets to %s in plain text: "+
			"give --tls-cert, or --allow-plaintext-credentials if that is meant", listen)
	}
	return nil
}

// wireAccess adds to the pull API's configuration what the settings ask for.
func (s *Server) wireAccess(c *registry.Config, p parts) (err error) {
	a := s.settings.access
	c.ExternalURL = a.externalURL
	if a.htpasswd != "" {
		c.Users, err = access.NewHtpasswd(a.htpasswd, s.reportReload)
		if err != nil {
			return fmt.Errorf("--htpasswd: %w", err)
		}
	}
	if !a.clientCredentials {
		return nil
	}

	grants := access.Config{
		Upstreams:  p.upstreams,
		Store:      p.store,
		TTL:        a.grantTTL,
		Grace:      a.grantGrace,
		Log:        s.log,
		HashRounds: a.hashRounds,
	}
	if p.fleet != nil && p.fleet.Redis != nil {
		c.TokenSecret = p.fleet.Secret
		grants.Secret = p.fleet.Secret
		grants.Redis = p.fleet.Redis
	}
	c.Grants, err = access.NewGrants(grants)
	if err == nil {
		s.onClose(c.Grants.Close)
	}
	return err
}

func (s *Server) reportReload(err error) {
	s.log.Error("a changed file cannot be used; its last good content stays in use", "cause", err)
}
