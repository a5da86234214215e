package upstream

import (
	"errors"
	"fmt"
	"slices"

	"github.com/larder/larder/internal/pullsecret"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/credentials"
)

// Logins gives, by host, the credentials that some work uses in place of the mirror's own.
type Logins map[string]Credential

// NamedCredential is a login that a warm list or a check can name. What it reads stays private.
type NamedCredential struct {
	Name         string `yaml:"name"`
	Upstream     string `yaml:"upstream"`
	Username     string `yaml:"username"`
	PasswordFile string `yaml:"password-file"`
}

// Validate checks the entry without reading its file.
func (n NamedCredential) Validate() error {
	if n.Name == "" || !oci.ValidHost(n.Upstream) || n.Username == "" || n.PasswordFile == "" {
		return errors.New("credentials need a name, an upstream's host, a username and a password-file")
	}
	return nil
}

// Logins reads the credentials of the given names as they are now.
func (s *Set) Logins(names []string) (Logins, error) {
	logins := Logins{}
	for _, name := range names {
		i := slices.IndexFunc(s.config.Credentials, func(n NamedCredential) bool { return n.Name == name })
		if i < 0 {
			return nil, oci.Errorf(oci.Invalid, "the server's configuration has no credentials named %.100q", name)
		}
		named := s.config.Credentials[i]
		host := oci.CanonicalHost(named.Upstream)
		if _, taken := logins[host]; taken {
			return nil, oci.Errorf(oci.Invalid, "two credentials are named for %s", host)
		}
		password, err := credentials.ReadPassword(named.PasswordFile)
		if err != nil {
			return nil, fmt.Errorf("credentials %q: %w", name, err)
		}
		logins[host] = Credential{Username: named.Username, Password: password}
	}
	return logins, nil
}

// Keyring gives the credentials to try for a repository, best first. A nil one has none.
type Keyring func(oci.Repo) []Credential

// For lists them, each as the logins of one view.
func (k Keyring) For(repo oci.Repo) (views []Logins) {
	if k != nil {
		for _, c := range k(repo) {
			views = append(views, Logins{repo.Host: c})
		}
	}
	return views
}

// Keyring offers each login for all of its host.
func (l Logins) Keyring() Keyring {
	return func(repo oci.Repo) []Credential {
		if c, ok := l[repo.Host]; ok {
			return []Credential{c}
		}
		return nil
	}
}

// PullSecrets reads Docker configs as the kubelet does: a key may have wildcards and a path, and the
// longest comes first. It passes over a malformed config.
func PullSecrets(configs [][]byte) Keyring {
	logins := pullsecret.Keyring{}
	for _, content := range configs {
		config, _ := pullsecret.Parse(content)
		logins.Add(config)
	}
	return func(repo oci.Repo) (found []Credential) {
		for _, login := range logins.For(repo.Host, repo.Name) {
			found = append(found, Credential{Username: login.Username, Password: login.Password})
		}
		return found
	}
}
