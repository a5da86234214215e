package credentials

import (
	"context"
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
}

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
	return c.Reload(ctx, repo)
}

// Reload is Get, but always asks the source.
func (c *Cache) Reload(ctx context.Context, repo string) (Credential, error) {
	for {
		result, err := c.loads.Join(ctx, c.owner, c.keyOf(repo), func(ctx context.Context) (loaded, error) {
			return c.load(ctx, repo), nil
		}).Wait(ctx)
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
		result.expires = time.Now().Add(failureLife)
		c.report(ctx, result.err)
	}
	if result.answer.OneRepo {
		c.perRepo.Store(true)
	}
	c.answers.Add(c.keyOf(repo), result)
	return result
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
		return Answer{}, fmt.Errorf("the credential helper did not answer: %w", ctx.Err())
	}
}
