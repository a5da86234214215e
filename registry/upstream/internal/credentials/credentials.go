// Package credentials finds the mirror's own login for a repository: in a password
// file, in a Docker config, or from a kubelet credential provider plugin.
package credentials

import (
	"context"
	"fmt"
	"time"

	"github.com/larder/larder/internal/text"
)

// defaultLife is short, because a helper's answer can change while its file does not.
const defaultLife = 5 * time.Minute

// Credential is a login to a registry. Its zero value is anonymous.
type Credential struct {
	Username, Password string
	IdentityToken      string // an OAuth refresh token
	RegistryToken      string // a bearer token, sent as it is
}

// Source is a place where credentials are kept.
type Source interface {
	// Load reads the credentials for a repository, and for any others that come with them.
	Load(ctx context.Context, repo string) (Answer, error)
}

// Answer is what a source has given.
type Answer struct {
	// For picks the credential for a repository.
	For func(repo string) Credential
	// Life is how long the answer may be used.
	Life time.Duration
	// ValidUntil, if it is past the end of Life, is how long the answer still stands while it is being renewed.
	ValidUntil time.Time
	// OneRepo is set if the answer holds only for the repository that was asked for.
	OneRepo bool
}

// PasswordFile is one login for all repositories.
type PasswordFile struct{ Username, Path string }

// Load implements [Source].
func (f PasswordFile) Load(context.Context, string) (Answer, error) {
	password, err := ReadPassword(f.Path)
	login := Credential{Username: f.Username, Password: password}
	return Answer{For: func(string) Credential { return login }, Life: defaultLife}, err
}

// ReadPassword reads the file that a password-file setting names.
func ReadPassword(path string) (string, error) {
	password, err := text.ReadSecret(path)
	if err != nil {
		return "", fmt.Errorf("password-file: %w", err)
	}
	return password, nil
}
