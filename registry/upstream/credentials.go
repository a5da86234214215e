package upstream

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/ryanuber/go-glob"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/cloud"
	"github.com/larder/larder/registry/upstream/internal/credentials"
)

// Credential is a login to a registry. Its zero value is anonymous.
type Credential struct {
	Username, Password, IdentityToken string

	registryToken string
	// cloud is set if the password is that cloud's token.
	cloud cloud.Name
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
	return Credential{
		Username:      c.Username,
		Password:      c.Password,
		IdentityToken: c.IdentityToken,
		registryToken: c.RegistryToken,
	}
}

// newCredentials chooses where the mirror's own login for the endpoint comes from.
// A login under the upstream's name is for the registry itself, and goes to no mirror of it.
func (e *endpoint) newCredentials(settings endpointTemplate, isHome bool) *credentials.Cache {
	names := []credentials.Name{{Host: e.api.Host, Prefix: e.repoPrefix}}
	if isHome {
		names = slices.Compact(append(names, credentials.Name{Host: e.upstream.name}))
	}

	var from credentials.Source
	var file string
	switch {
	case e.cloud != "":
		from = e.cloudSource(settings)
	case settings.PasswordFile != "":
		file = settings.PasswordFile
		from = credentials.PasswordFile{Username: settings.Username, Path: file}
	case len(settings.CredentialProvider) > 0:
		name := names[len(names)-1]
		from = credentials.Plugin{Command: settings.CredentialProvider, Host: name.Host, Prefix: name.Prefix}
	case e.set.config.DockerConfig != "":
		file = e.set.config.DockerConfig
		from = credentials.DockerConfig{Path: file, Names: names}
	default:
		return nil
	}

	return credentials.NewCache(from, file, e.set.owner, func(ctx context.Context, err error) {
		e.set.metrics.countRejectedLogin(ctx, e.upstream)
		if errors.Is(err, credentials.ErrNotRenewed) {
			e.log.Warn("going on with the present token", "cause", err)
			return
		}
		e.log.Error("no usable credentials; trying anonymously", "cause", err)
	})
}

// ownCredential returns the mirror's login for a repository. With again, it is not taken from memory.
func (e *endpoint) ownCredential(ctx context.Context, repo string, again bool) (Credential, error) {
	if e.credentials == nil || !e.upstream.usesCredentialsFor(repo) {
		return anonymous, nil
	}
	get := e.credentials.Get
	if again {
		get = e.credentials.Reload
	}
	found, err := get(ctx, repo)
	if err != nil && ctx.Err() == nil {
		err = oci.Errorf(oci.LoginRejected, "cannot load the credentials for %s: %w", e.upstream.name, err)
	}
	own := credentialOf(found)
	if own != anonymous {
		own.cloud = e.cloud
	}
	return own, err
}

func (u *upstream) usesCredentialsFor(repo string) bool {
	covers := func(pattern string) bool { return glob.Glob(pattern, repo) }
	return len(u.credentialsFor) == 0 || slices.ContainsFunc(u.credentialsFor, covers)
}
