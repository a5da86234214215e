// Package ratelimit remembers a registry's 429s to one login, and holds back no more than they call for.
//
// A 429 puts a back-off on one kind of request in one repository. It is widened to all repositories
// only on evidence. When back-offs end, their requests go again one at a time, since a
// registry that allows one request a second would refuse all but one of a crowd.
package ratelimit

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
)

const (
	// With no Retry-After, a back-off lasts firstWait, and doubles with each further 429 up to longestGuess.
	firstWait    = time.Second
	longestGuess = 30 * time.Second
	// MaxWait is the longest back-off, whatever Retry-After says.
	MaxWait = 5 * time.Minute
	// shortLimit is the most that a limit may last, from its first 429 on, to be worth waiting out.
	shortLimit = 30 * time.Second
	// forgetAfter is how long a back-off that has ended still counts for the next.
	forgetAfter = time.Minute
	// reposToWiden must be refused in a row before a kind of request is held for all.
	reposToWiden = 5
	maxBackoffs  = 1024
)

// Scope is what a back-off covers.
type Scope struct {
	// Kind is a method and a route, such as "GET manifests".
	Kind string
	// Repo is empty for all repositories.
	Repo string
}

// Wide is the same kind of request in all repositories.
func (s Scope) Wide() Scope { return Scope{Kind: s.Kind} }

// Refusal is a 429.
type Refusal struct {
	Cause error
	// Wait is what Retry-After states, or zero.
	Wait time.Duration
	// Wide is set if the registry has said that the limit is on all repositories.
	Wide bool
}

// ParseRetryAfter reads seconds, an HTTP date or, as Docker Hub has sent, a Unix time. It returns zero
// for anything else.
func ParseRetryAfter(header string) time.Duration {
	const yearInSeconds = 365 * 24 * 60 * 60
	seconds, err := strconv.ParseFloat(strings.TrimSpace(header), 64)
	if at, dateErr := http.ParseTime(header); dateErr == nil {
		seconds = time.Until(at).Seconds()
	} else if err != nil {
		return 0
	}
	if seconds > yearInSeconds {
		seconds -= float64(time.Now().UnixMilli()) / 1000
	}
	if !(seconds > 0) { // The time has passed, or it is not a number.
		return 0
	}
	return max(firstWait, time.Duration(min(seconds, MaxWait.Seconds())*float64(time.Second)))
}

// backoff stays after it has ended, until a request in its scope is served.
type backoff struct {
	since   time.Time // the first 429 of a run
	latest  time.Time // the last
	until   time.Time
	strikes int
	cause   error
}

func (b *backoff) failure(retryAt time.Time) *oci.Error {
	if b.until.Sub(b.since) <= shortLimit {
		return retry.Soon(oci.RateLimited, retryAt, b.cause)
	}
	return &oci.Error{Kind: oci.RateLimited, RetryAt: retryAt, Err: b.cause}
}

// Limiter has the back-offs on one login at one endpoint.
type Limiter struct {
	mu       sync.Mutex
	backoffs *simplelru.LRU[Scope, *backoff]
	// refused lists, for each kind, the repositories that have been refused since one was served.
	refused map[string][]string

	nextRetry   time.Time
	retryGap    time.Duration
	retryServed time.Time
}

// New returns a limiter that holds nothing back.
func New() *Limiter {
	// The only error is for a size that is not positive.
	backoffs, _ := simplelru.NewLRU[Scope, *backoff](maxBackoffs, nil)
	return &Limiter{backoffs: backoffs, refused: map[string][]string{}}
}

func (l *Limiter) backoff(scope Scope) *backoff {
	b, _ := l.backoffs.Get(scope)
	if b != nil && time.Since(b.until) > forgetAfter {
		l.backoffs.Remove(scope)
		return nil
	}
	return b
}

// longestBackoff returns the back-off on a request that ends last, or nil.
func (l *Limiter) longestBackoff(scope Scope) *backoff {
	narrow, wide := l.backoff(scope), l.backoff(scope.Wide())
	if narrow == nil || wide != nil && wide.until.After(narrow.until) {
		return wide
	}
	return narrow
}

// BacksOff reports whether requests in the scope have been refused, and none has been served since.
func (l *Limiter) BacksOff(scope Scope) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.longestBackoff(scope) != nil
}

// Admit returns an error of kind [oci.RateLimited] if a request must not be sent now.
func (l *Limiter) Admit(scope Scope) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.longestBackoff(scope)
	now := time.Now()
	switch {
	case b == nil:
	case now.Before(b.until):
		return b.failure(b.until)
	case now.Before(l.nextRetry):
		return b.failure(l.nextRetry)
	default:
		l.nextRetry = now.Add(l.retryGap)
	}
	return nil
}

// Refused records a 429. It returns the failure to report, and the widest scope that is now held.
func (l *Limiter) Refused(scope Scope, refusal Refusal) (*oci.Error, Scope) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retryGap = firstWait
	l.nextRetry = time.Now().Add(firstWait)
	l.strike(scope, refusal.Wait, refusal.Cause)

	// Repositories whose back-offs have been forgotten are no evidence any more.
	repos := slices.DeleteFunc(l.refused[scope.Kind], func(repo string) bool {
		return repo == scope.Repo || l.backoff(Scope{Kind: scope.Kind, Repo: repo}) == nil
	})
	repos = bounded.Append(repos, scope.Repo, reposToWiden)
	l.refused[scope.Kind] = repos
	if refusal.Wide {
		l.strike(scope.Wide(), refusal.Wait, refusal.Cause)
	} else if len(repos) >= reposToWiden {
		l.strike(scope.Wide(), 0, refusal.Cause) // It is only a guess, so it starts short.
	}

	b := l.longestBackoff(scope)
	if wide := l.backoff(scope.Wide()); wide != nil && !wide.until.Before(b.until) {
		scope = scope.Wide()
	}
	return b.failure(b.until), scope
}

func (l *Limiter) strike(scope Scope, stated time.Duration, cause error) {
	now := time.Now()
	b := l.backoff(scope)
	// If others' retries are getting through, this one has only lost a race.
	if b == nil || !now.Before(b.until) && l.retryServed.After(b.latest) {
		b = &backoff{since: now}
		l.backoffs.Add(scope, b)
	}
	wait := stated
	// A request that was under way when the back-off began does not count as a further strike.
	if !now.Before(b.until) {
		if wait == 0 {
			wait = min(firstWait<<min(b.strikes, 10), longestGuess)
		}
		b.strikes++
	}
	if until := now.Add(wait); until.After(b.until) {
		b.until = until
	}
	b.latest = now
	b.cause = cause
}

// Served records any answer but a 429.
func (l *Limiter) Served(scope Scope) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.refused, scope.Kind)
	now := time.Now()
	var wasRetry bool
	for _, covering := range []Scope{scope, scope.Wide()} {
		if b := l.backoff(covering); b != nil && !now.Before(b.until) {
			l.backoffs.Remove(covering)
			wasRetry = true
		}
	}
	if wasRetry {
		l.retryServed = now
		l.retryGap /= 2
		l.nextRetry = now.Add(l.retryGap)
	}
}
