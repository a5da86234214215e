package mirror

import (
	"context"
	"time"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
)

const (
	// AnswerWithin keeps every response's headers inside 10 s. A mirror that
	// hangs blocks all pulls on a node, where one that fails is passed over.
	AnswerWithin = 9 * time.Second
	// staleAfter is how long an upstream may take when the cache has an answer too.
	staleAfter = 2 * time.Second
	// A wait of longWait or more that fails marks a repository as slow for slowFor. A client that the
	// cache can answer then does not wait for it, and waits at most longWait for the upstream's other repositories.
	longWait = 500 * time.Millisecond
	slowFor  = 10 * time.Second
)

func (r Repo) deadline() time.Time {
	if r.answerBy.IsZero() {
		return time.Now().Add(AnswerWithin)
	}
	return r.answerBy
}

func (r Repo) tooSlow() error {
	return oci.Errorf(oci.Timeout, "%s has not answered in time", r.name.Host)
}

// await waits for a call on behalf of a client, who is owed an answer in time
// even though the call goes on.
func await[V any](ctx context.Context, r Repo, call *flight.Call[V], haveFallback bool) (V, error) {
	start := time.Now()
	waiting, cancel := context.WithTimeoutCause(ctx, r.timeout(ctx, call.Age(), haveFallback), r.tooSlow())
	defer cancel()
	value, err := call.Wait(waiting)
	kind := oci.KindOf(err)
	if (kind == oci.Timeout || kind == oci.Unreachable) && ctx.Err() == nil && time.Since(start) >= longWait {
		r.mirror.slowUntil.Add(r.name, time.Now().Add(slowFor))
		r.mirror.slowUntil.Add(r.wholeUpstream(), time.Now().Add(slowFor))
	}
	return value, err
}

// timeout is how long a client should wait for a call of the given age.
func (r Repo) timeout(ctx context.Context, age time.Duration, haveFallback bool) time.Duration {
	left := time.Until(r.deadline())
	switch {
	case (haveFallback || age >= AnswerWithin) && r.origin.Hung(ctx):
		return 0
	case !haveFallback:
		return left
	case r.mirror.recentlySlow(r.name):
		return 0
	case r.mirror.recentlySlow(r.wholeUpstream()):
		return min(left, longWait)
	}
	return min(left, staleAfter)
}

// wholeUpstream stands for all of the upstream's repositories.
func (r Repo) wholeUpstream() oci.Repo { return oci.Repo{Host: r.name.Host} }

func (m *Mirror) recentlySlow(name oci.Repo) bool {
	until, _ := m.slowUntil.Peek(name)
	return time.Now().Before(until)
}

// share joins or starts a call to the upstream. A prompt answer shows that the upstream is worth
// waiting for again.
func share[K comparable, V any](
	ctx context.Context, r Repo, group *flight.Group[askedBy[K], V], key K, ask func(context.Context) (V, error),
) *flight.Call[V] {
	return group.Join(ctx, r.mirror.owner, askedBy[K]{key, r.who}, func(ctx context.Context) (V, error) {
		start := time.Now()
		value, err := ask(ctx)
		if (err == nil || oci.Refused(err)) && time.Since(start) < staleAfter {
			r.mirror.slowUntil.Remove(r.name)
			r.mirror.slowUntil.Remove(r.wholeUpstream())
		}
		return value, err
	})
}

// forClient lets a call wait out a short rate limit, unless the cache has an answer to fall back on.
func forClient(ctx context.Context, haveFallback bool) context.Context {
	if haveFallback {
		return ctx
	}
	return retry.ForClient(ctx)
}

// mayFallBack reports whether, after err, the cache's own answer should be given.
func mayFallBack(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && !oci.Refused(err)
}
