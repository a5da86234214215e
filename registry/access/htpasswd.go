package access

import (
	"context"
	"fmt"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/crypto/bcrypt"
	"golang.org/x/sync/semaphore"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/internal/reload"
	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/upstream"
)

// Htpasswd is a file of the users who may pull. It is read again when it changes.
type Htpasswd struct {
	users   *reload.Value[map[string]string]
	checked *lru.Cache[upstream.Fingerprint, string] // the hash that a password has matched
	hashing *semaphore.Weighted
}

// NewHtpasswd reads the file. report gets the error of a later reading, which leaves the last users in force.
func NewHtpasswd(path string, report func(error)) (*Htpasswd, error) {
	users, err := reload.New(func() (map[string]string, error) { return readHtpasswd(path) }, report, path)
	checked := bounded.NewLRU[upstream.Fingerprint, string](1024)
	return &Htpasswd{users: users, checked: checked, hashing: semaphore.NewWeighted(1)}, err
}

func readHtpasswd(path string) (map[string]string, error) {
	content, err := text.ReadFile(path)
	users := map[string]string{}
	normalized := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content))
	for i, line := range strings.Split(normalized, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		user, hash, _ := strings.Cut(line, ":")
		if _, err := bcrypt.Cost([]byte(hash)); err != nil {
			return nil, fmt.Errorf("%s line %d is not USER:HASH with a bcrypt hash; make it with htpasswd -B", path, i+1)
		}
		users[user] = hash
	}
	return users, err
}

// Allows reports whether the password is the user's.
func (h *Htpasswd) Allows(ctx context.Context, user, password string) bool {
	hash, exists := h.users.Get()[user]
	key := upstream.Credential{Username: user, Password: password}.Fingerprint()
	known := func() bool {
		matched, _ := h.checked.Get(key)
		return matched == hash
	}
	if !exists || known() {
		return exists
	}

	if h.hashing.Acquire(ctx, 1) != nil {
		return false
	}
	defer h.hashing.Release(1)
	if !known() && bcrypt.CompareHashAndPassword([]byte(hash), []byte(password)) != nil {
		return false
	}
	h.checked.Add(key, hash)
	return true
}
