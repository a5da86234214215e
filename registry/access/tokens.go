// Package access decides who may read what: the mirror's own tokens, the
// upstreams' grants behind them, and the optional login to the mirror itself.
package access

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
)

// TokenLife is how long a token works.
const TokenLife = 5 * time.Minute

// Tokens seals a client's credentials, so that its later requests bring them
// back and the mirror keeps no table of them.
type Tokens struct{ secret func() []byte }

// Claim is the content of a token.
type Claim struct {
	Repo       oci.Repo
	Credential upstream.Credential // zero for an anonymous client
	Expires    time.Time
}

// NewTokens seals under the secret that replicas share or, if that is nil, under one that lives only in this process.
func NewTokens(secret func() []byte) *Tokens {
	if secret == nil {
		own := []byte(rand.Text())
		secret = func() []byte { return own }
	}
	return &Tokens{secret: secret}
}

func (t *Tokens) aead() cipher.AEAD {
	// These fail only for a key of the wrong length.
	key, _ := hkdf.Key(sha256.New, t.secret(), nil, "larder tokens", 32)
	block, _ := aes.NewCipher(key)
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// Issue returns a token for one repository.
func (t *Tokens) Issue(repo oci.Repo, c upstream.Credential) string {
	claim := Claim{Repo: repo, Credential: c, Expires: time.Now().Add(TokenLife)}
	plain, _ := json.Marshal(claim) // Strings always encode.
	return base64.RawURLEncoding.EncodeToString(t.aead().Seal(nil, nil, plain, nil))
}

// Open returns the claim of a token that was sealed under the same secret, and that has not expired.
func (t *Tokens) Open(token string) (claim Claim, ok bool) {
	sealed, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil {
		return Claim{}, false
	}
	plain, err := t.aead().Open(nil, nil, sealed, nil)
	if err != nil || json.Unmarshal(plain, &claim) != nil || time.Now().After(claim.Expires) {
		return Claim{}, false
	}
	return claim, true
}
