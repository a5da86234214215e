package upstream

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/ryanuber/go-glob"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/credentials"
)

// Credential is a login to a registry. Its zero value is anonymous.
type Credential struct {
	Username, Password, IdentityToken string

	registryToken string
}

// Fingerprint tells credentials apart within this process, and reveals nothing of them.
type Fingerprint [sha256.Size]byte

var fingerprintKey = []byte(rand.Text())

// Fingerprint is zero for the anonymous credential.
func (c Credential) Fingerprint() Fingerprint {
	if c == anonymous {
		return Fingerprint{}
	}
	mac := hmac.New(sha256.New, fingerprintKey)
	_, _ = fmt.Fprintf(mac, "%q %q %q", c.Username, c.Password, c.IdentityToken)
	return Fingerprint(mac.Sum(nil))
}

var anonymous Credential

func credentialOf(c credentials.Credential) Credential {
	return Credential{Username: c.Username, Password: c.Password, IdentityToken: c.IdentityToken, registryToken: c.RegistryToken}
}

// ownCredentials supplies the mirror's own login for one origin.
type ownCredentials struct {
	cache    *credentials.Cache // nil if none are configured
	patterns []string           // the repositories that they are for; empty means all
	host     string
	prefix   string
}

func newOwnCredentials(o *Origin, settings Upstream) *ownCredentials {
	own := &ownCredentials{patterns: settings.CredentialsFor, host: o.host, prefix: o.endpoint.repoPrefix}
	var source credentials.Source
	var file string
	switch {
	case settings.PasswordFile != "":
		file = settings.PasswordFile
		source = credentials.PasswordFile{Username: settings.Username, Path: file}
	case len(settings.CredentialProvider) > 0:
		source = credentials.Plugin{Command: settings.CredentialProvider, Host: o.host}
	case o.set.config.DockerConfig != "":
		file = o.set.config.DockerConfig
		names := []credentials.Name{{Host: o.endpoint.api.Host, Prefix: o.endpoint.repoPrefix}, {Host: o.host}}
		source = credentials.DockerConfig{Path: file, Names: slices.Compact(names)}
	default:
		return own
	}
	own.cache = credentials.NewCache(source, file, o.set.owner, func(ctx context.Context, err error) {
		o.set.metrics.countRejectedLogin(ctx, o)
		o.log.Error("no usable credentials; trying anonymously", "cause", err)
	})
	return own
}

// forRepo returns the credential for a repository, named as the upstream names it.
func (c *ownCredentials) forRepo(ctx context.Context, repo string, again bool) (Credential, error) {
	repo = strings.TrimPrefix(repo, c.prefix)
	covers := func(pattern string) bool { return glob.Glob(pattern, repo) }
	if c.cache == nil || len(c.patterns) > 0 && !slices.ContainsFunc(c.patterns, covers) {
		return anonymous, nil
	}
	get := c.cache.Get
	if again {
		get = c.cache.Reload
	}
	found, err := get(ctx, repo)
	if err != nil && ctx.Err() == nil {
		err = oci.Errorf(oci.LoginRejected, "cannot load the credentials for %s: %w", c.host, err)
	}
	return credentialOf(found), err
}
