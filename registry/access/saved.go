package access

import (
	"context"
	"crypto/hkdf"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

const (
	grantsKind = "grants"
	saltKind   = "grants-salt"
	// hashRounds is part of the stored format.
	hashRounds = 600_000
	// A grant is saved again when this part of its grace has passed, and not at every approval.
	resaveFraction = 24
)

// grantRecord is stored under a salted slow hash of its credentials.
type grantRecord struct {
	Repo     oci.Repo  `json:"repo"`
	Accepted time.Time `json:"accepted"`
	// Revoked makes Accepted the time of a refusal. It is kept so that no older approval
	// can return from another replica.
	Revoked bool `json:"revoked,omitempty"`
}

// savedGrants lets credentials outlast a restart during an outage.
type savedGrants struct {
	config  Config
	salt    []byte
	records *lru.Cache[string, grantRecord]
	hashes  *lru.Cache[saltedCredential, string]
	// Hashing is slow on purpose. Each use has its own turn, so that a flood of
	// wrong passwords holds up no one else, and takes at most one core for each.
	adding, removing, finding *semaphore.Weighted
}

type saltedCredential struct {
	salt       string
	credential upstream.Fingerprint
}

func loadGrants(c Config) (*savedGrants, error) {
	s := &savedGrants{
		config:   c,
		adding:   semaphore.NewWeighted(1),
		removing: semaphore.NewWeighted(1),
		finding:  semaphore.NewWeighted(1),
	}
	s.hashes = bounded.NewLRU[saltedCredential, string](maxGrants)
	s.records, _ = lru.NewWithEvict(maxGrants, func(key string, _ grantRecord) { s.write(key, nil) })

	salts, err := c.Store.Documents(saltKind)
	s.salt = salts["salt"]
	if err == nil && s.salt == nil {
		s.salt = []byte(rand.Text())
		s.save(saltKind, "salt", s.salt) // If that fails, grants last only until a restart.
	}
	if err != nil {
		return nil, err
	}

	documents, err := c.Store.Documents(grantsKind)
	for key, content := range documents {
		var record grantRecord
		if json.Unmarshal(content, &record) == nil && time.Since(record.Accepted) < c.Grace {
			s.records.Add(key, record)
		} else {
			s.write(key, nil)
		}
	}
	return s, err
}

func (s *savedGrants) write(key string, content []byte) {
	s.save(grantsKind, key, content)
}

func (s *savedGrants) save(kind, key string, content []byte) {
	err := s.config.Store.SaveDocument(kind, key, content)
	if err != nil && !errors.Is(err, storage.ErrReadOnly) {
		s.config.Log.Error("a change to a grant could not be saved", "cause", err)
	}
}

// keyOf gives "" if ctx ends before the turn comes.
func (s *savedGrants) keyOf(ctx context.Context, turn *semaphore.Weighted, repo oci.Repo, c upstream.Credential) string {
	salt := s.salt
	if s.config.Redis != nil {
		salt, _ = hkdf.Key(sha256.New, s.config.Secret(), nil, "larder grants", 32) // It fails only for a bad length.
	}

	salted := saltedCredential{string(salt), c.Fingerprint()}
	hash, known := s.hashes.Get(salted)
	if !known {
		if turn.Acquire(ctx, 1) != nil {
			return ""
		}
		defer turn.Release(1)
		hash, known = s.hashes.Get(salted)
		if !known {
			secret := fmt.Sprintf("%q %q %q", c.Username, c.Password, c.IdentityToken)
			key, _ := pbkdf2.Key(sha256.New, secret, salt, s.config.HashRounds, sha256.Size) // Only a bad length fails.
			hash = string(key)
			s.hashes.Add(salted, hash)
		}
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(hash+repo.String())))
}

func (s *savedGrants) anyFor(ctx context.Context, repo oci.Repo) bool {
	s.catchUp(ctx, repo)
	return slices.ContainsFunc(s.records.Values(), func(r grantRecord) bool { return r.Repo == repo })
}

func (s *savedGrants) add(ctx context.Context, repo oci.Repo, c upstream.Credential) {
	if s.config.Grace <= 0 {
		return
	}
	key := s.keyOf(ctx, s.adding, repo, c)
	old, _ := s.records.Get(key)
	due := old.Revoked || time.Since(old.Accepted) > s.config.Grace/resaveFraction
	if key != "" && due {
		s.keep(key, grantRecord{Repo: repo, Accepted: time.Now()})
		s.tell(ctx, repo, key, verdict{At: time.Now()})
	}
}

func (s *savedGrants) keep(key string, record grantRecord) {
	content, _ := json.Marshal(record) // Strings and times always encode.
	s.records.Add(key, record)
	s.write(key, content)
}

// removeTimeout bounds the work that wrong passwords can queue up.
const removeTimeout = 10 * time.Second

func (s *savedGrants) remove(ctx context.Context, repo oci.Repo, c upstream.Credential) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
	defer cancel()
	key := s.keyOf(ctx, s.removing, repo, c)
	if old, ok := s.records.Peek(key); ok && !old.Revoked {
		s.keep(key, grantRecord{Repo: repo, Accepted: time.Now(), Revoked: true})
		s.tell(ctx, repo, key, verdict{At: time.Now(), Revoked: true})
	}
}

func (s *savedGrants) has(ctx context.Context, repo oci.Repo, c upstream.Credential) bool {
	if !s.anyFor(ctx, repo) {
		return false
	}
	record, ok := s.records.Get(s.keyOf(ctx, s.finding, repo, c))
	return ok && !record.Revoked && time.Since(record.Accepted) < s.config.Grace
}
