// Package accounts tells whether a Kubernetes token is that of the server's reader or admin ServiceAccount.
// Whoever RBAC allows to ask for such a token has that access to the admin API.
package accounts

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/warmers/api"
)

const (
	// answerLife is how long a token goes on working after it has expired or been revoked.
	answerLife    = 30 * time.Second
	maxAnswers    = 1024
	maxReviews    = 4
	reviewTimeout = 5 * time.Second
)

// Config holds the settings of a [Checker].
type Config struct {
	// Kubeconfig is empty in a pod.
	Kubeconfig string
	// Reader and Admin name ServiceAccounts in the server's own namespace. One may be empty.
	Reader, Admin string
}

// Checker asks the API server whose a token is, and remembers the answer briefly.
type Checker struct {
	reviewer reviewer
	// isAdmin has the accepted user names.
	isAdmin map[string]bool
	// Refused tokens are kept apart, so that a flood of them evicts no accepted one.
	accepted, refused *lru.Cache[tokenHash, answer]
	slots             chan struct{}
}

type tokenHash [sha256.Size]byte

type answer struct {
	// user is empty for a token that is not valid.
	user  string
	until time.Time
}

// New returns a checker. It contacts nobody.
func New(c Config) (*Checker, error) {
	reviewer, namespace, err := newReviewer(c.Kubeconfig)
	if err != nil {
		return nil, err
	}
	return newChecker(c, reviewer, namespace), nil
}

func newChecker(c Config, reviewer reviewer, namespace string) *Checker {
	isAdmin := map[string]bool{}
	if c.Reader != "" {
		isAdmin[userName(namespace, c.Reader)] = false
	}
	if c.Admin != "" {
		isAdmin[userName(namespace, c.Admin)] = true
	}
	return &Checker{
		reviewer: reviewer,
		isAdmin:  isAdmin,
		accepted: bounded.NewLRU[tokenHash, answer](maxAnswers),
		refused:  bounded.NewLRU[tokenHash, answer](maxAnswers),
		slots:    make(chan struct{}, maxReviews),
	}
}

func userName(namespace, account string) string {
	return "system:serviceaccount:" + namespace + ":" + account
}

// Check is for [api.Access].
func (c *Checker) Check(ctx context.Context, token string) (admin bool, err error) {
	user, err := c.userOf(ctx, token)
	if err != nil {
		return false, problemf(http.StatusServiceUnavailable, "the server cannot ask Kubernetes about the token: %v", err)
	}
	if user == "" {
		return false, problemf(http.StatusUnauthorized, "the Kubernetes token is not valid, or has expired")
	}
	admin, accepted := c.isAdmin[user]
	if !accepted {
		return false, problemf(http.StatusForbidden, "%.300q is not this server's reader or admin account", user)
	}
	return admin, nil
}

func (c *Checker) userOf(ctx context.Context, token string) (string, error) {
	hash := tokenHash(sha256.Sum256([]byte(token)))
	if user, known := c.recall(hash); known {
		return user, nil
	}

	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return "", fmt.Errorf("too many tokens are waiting: %w", ctx.Err())
	}
	// Another request may have brought the same token meanwhile.
	if user, known := c.recall(hash); known {
		return user, nil
	}
	user, err := c.reviewer(ctx, token)
	if err != nil {
		return "", err
	}
	c.remember(hash, user)
	return user, nil
}

func (c *Checker) recall(hash tokenHash) (user string, known bool) {
	for _, answers := range []*lru.Cache[tokenHash, answer]{c.accepted, c.refused} {
		last, _ := answers.Get(hash)
		if time.Now().Before(last.until) {
			return last.user, true
		}
	}
	return "", false
}

func (c *Checker) remember(hash tokenHash, user string) {
	answers := c.refused
	if _, accepted := c.isAdmin[user]; accepted {
		answers = c.accepted
	}
	answers.Add(hash, answer{user: user, until: time.Now().Add(answerLife)})
}

func problemf(status int, format string, args ...any) error {
	return &api.Problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}
