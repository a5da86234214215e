package credentials

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/internal/reload"
	"github.com/larder/larder/registry/internal/flight"
)

const (
	loadTimeout = 20 * time.Second
	// failureLife spaces out the runs of a helper that fails.
	failureLife = 30 * time.Second
	maxAnswers  = 256
)

// ErrNotRenewed is wrapped by a reported failure after which the last answer is still in use.
var ErrNotRenewed = errors.New("the token could not be renewed")

// Cache keeps a source's answers until they expire or its file changes.
type Cache struct {
	source Source
	file   string
	owner  *flight.Owner
	report func(context.Context, error)

	// These are keyed by "", or by repository once the source has said that its answers are.
	loads   flight.Group[string, loaded]
	answers *lru.Cache[string, loaded]
	perRepo atomic.Bool
}

type loaded struct {
	answer  Answer
	err     error
	file    fs.FileInfo // nil if there was none
	expires time.Time
	repo    string // the one that was asked for
	// renewalErr is set if answer is an earlier one, which stands because it could not be renewed.
	renewalErr error
}

func (l loaded) stillValid() bool { return l.err == nil && time.Now().Before(l.answer.ValidUntil) }

// NewCache returns a cache of source, which reads file unless that is empty. report gets each failure to load.
func NewCache(source Source, file string, owner *flight.Owner, report func(context.Context, error)) *Cache {
	answers := bounded.NewLRU[string, loaded](maxAnswers)
	return &Cache{source: source, file: file, owner: owner, report: report, answers: answers}
}

// Get returns the credential for a repository.
func (c *Cache) Get(ctx context.Context, repo string) (Credential, error) {
	last, _ := c.answers.Get(c.keyOf(repo))
	if time.Now().Before(last.expires) && reload.Unchanged(last.file, c.stat()) {
		return last.credentialFor(repo)
	}
	if last.stillValid() {
		c.startLoad(ctx, repo) // No request waits for a renewal.
		return last.credentialFor(repo)
	}
	return c.Reload(ctx, repo)
}

// State returns when the answer for all repositories ends, if it says, and why the last load failed, if it did.
func (c *Cache) State() (validUntil time.Time, err error) {
	last, _ := c.answers.Peek("")
	return last.answer.ValidUntil, cmp.Or(last.err, last.renewalErr)
}

func (c *Cache) startLoad(ctx context.Context, repo string) *flight.Call[loaded] {
	return c.loads.Join(ctx, c.owner, c.keyOf(repo), func(ctx context.Context) (loaded, error) {
		return c.load(ctx, repo), nil
	})
}

// Reload is Get, but always asks the source.
func (c *Cache) Reload(ctx context.Context, repo string) (Credential, error) {
	for {
		result, err := c.startLoad(ctx, repo).Wait(ctx)
		if err != nil {
			return Credential{}, err
		}
		// The first load is shared by all repositories, and may turn out to be for only one.
		if !result.answer.OneRepo || result.repo == repo {
			return result.credentialFor(repo)
		}
	}
}

func (l loaded) credentialFor(repo string) (Credential, error) {
	if l.err != nil {
		return Credential{}, l.err
	}
	return l.answer.For(repo), nil
}

func (c *Cache) keyOf(repo string) string {
	if c.perRepo.Load() {
		return repo
	}
	return ""
}

func (c *Cache) stat() fs.FileInfo {
	info, _ := os.Stat(c.file) // Loading reports a missing file.
	return info
}

func (c *Cache) load(ctx context.Context, repo string) loaded {
	result := loaded{file: c.stat(), repo: repo}
	result.answer, result.err = c.askInTime(ctx, repo)
	result.expires = time.Now().Add(result.answer.Life)
	if result.err != nil {
		result = c.afterFailure(ctx, result)
	}
	if result.answer.OneRepo {
		c.perRepo.Store(true)
	}
	c.answers.Add(c.keyOf(repo), result)
	return result
}

// afterFailure keeps the last answer if that is still valid, and tries again well before it ends.
func (c *Cache) afterFailure(ctx context.Context, failed loaded) loaded {
	last, _ := c.answers.Peek(c.keyOf(failed.repo))
	if !last.stillValid() {
		c.report(ctx, failed.err)
		failed.expires = time.Now().Add(failureLife)
		return failed
	}
	c.report(ctx, fmt.Errorf("%w: %w", ErrNotRenewed, failed.err))
	last.renewalErr = failed.err
	last.expires = time.Now().Add(min(failureLife, time.Until(last.answer.ValidUntil)/2))
	return last
}

// askInTime does not wait for a source that ignores ctx. Docker's library runs helpers with no way to stop them.
func (c *Cache) askInTime(ctx context.Context, repo string) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	var answer Answer
	done := make(chan error, 1)
	background.Go(func() {
		done <- background.Catch(func() (err error) {
			answer, err = c.source.Load(ctx, repo)
			return err
		})
	})
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		return Answer{}, fmt.Errorf("the credential helper or the cloud did not answer: %w", ctx.Err())
	}
}
