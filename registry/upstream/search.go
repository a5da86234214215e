package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
)

// A source that has not answered within headStart has the next one asked beside it.
// One whose endpoint has lately been silent gets only shortHeadStart.
const (
	headStart      = 3 * time.Second
	shortHeadStart = 200 * time.Millisecond
)

// search asks sources in order, until one has the content.
type search[T any] struct {
	// sources may give more as time goes on.
	sources func() []source
	ask     func(context.Context, source) (T, error)
	// abandon, if set, releases a result that came too late.
	abandon func(T)
	// underWay is set for a download that has begun. No refusal ends its search.
	underWay bool
}

// askInOrder runs a search over the origin's endpoints.
func askInOrder[T any](
	ctx context.Context, o *Origin, repo oci.Repo, ask func(context.Context, source) (T, error),
) (T, error) {
	return search[T]{sources: func() []source { return o.sources(repo) }, ask: ask}.run(ctx)
}

func (s search[T]) run(ctx context.Context) (T, error) {
	if all := s.sources(); len(all) == 1 && !s.underWay {
		return s.askOne(ctx, all[0])
	}
	// A rate limit is waited for only when no other source can help.
	value, err := s.round(retry.Never(ctx))
	if retry.ShouldWait(ctx, err) {
		return s.round(ctx)
	}
	return value, err
}

func (s search[T]) askOne(ctx context.Context, from source) (value T, err error) {
	err = background.Catch(func() error {
		value, err = s.ask(ctx, from)
		return err
	})
	return value, from.noteFailure(ctx, err)
}

type result[T any] struct {
	index int
	value T
	err   error
}

// round asks each source at most once.
func (s search[T]) round(ctx context.Context) (none T, _ error) {
	results := make(chan result[T])
	over := make(chan struct{})
	defer close(over)
	hedge := time.NewTimer(headStart)
	defer hedge.Stop()

	var asked []source
	// failures has an entry for each source asked, nil while that is pending. It is cut short at a refusal by policy.
	var failures []error
	var refused bool
	askNext := func() {
		hedge.Reset(headStart)
		untried := slices.DeleteFunc(s.sources(), func(from source) bool { return slices.Contains(asked, from) })
		if refused || len(untried) == 0 {
			return
		}

		index := len(asked)
		next := untried[0]
		asked = append(asked, next)
		failures = append(failures, nil)
		if next.endpoint.health.silent() {
			hedge.Reset(shortHeadStart)
		}
		background.Go(func() { s.report(ctx, next, index, results, over) })
	}

	askNext()
	for slices.Contains(failures, nil) {
		select {
		case <-hedge.C:
			askNext()
		case r := <-results:
			switch {
			case r.index >= len(failures):
				s.discard(r)
			case r.err == nil:
				return r.value, nil
			default:
				failures[r.index] = r.err
				if !s.underWay && forbids(r.err) {
					refused = true
					failures = failures[:r.index+1]
				}
				if r.index == len(failures)-1 {
					askNext()
				}
			}
		}
	}
	return none, combineFailures(failures)
}

func (s search[T]) report(ctx context.Context, from source, index int, results chan<- result[T], over <-chan struct{}) {
	r := result[T]{index: index}
	r.value, r.err = s.askOne(ctx, from)
	select {
	case results <- r:
	case <-over:
		s.discard(r)
	}
}

func (s search[T]) discard(r result[T]) {
	if r.err == nil && s.abandon != nil {
		s.abandon(r.value)
	}
}

// forbids reports whether a registry has decided against a pull, so that a later source must not be used
// to get around it. A 401 does not count: it is how many registries say that they have no such repository.
func forbids(err error) bool {
	// A HEAD's refusal has no body to tell by. The GET that follows it does.
	if _, isHead := errors.AsType[headError](err); isHead && slices.Contains(policyStatuses, statusOf(err)) {
		return true
	}
	return errors.Is(err, oci.ErrPolicy) || oci.KindOf(err) == oci.Denied && statusOf(err) == http.StatusForbidden
}

// combineFailures picks the failure that stands for all. Content is absent or denied only if every source says so.
func combineFailures(failures []error) error {
	if len(failures) == 1 {
		return failures[0]
	}
	chosen := len(failures) - 1
	// The one that is likely to pass soonest comes first.
	for _, fits := range []func(error) bool{retry.IsSoon, transient, func(err error) bool { return !oci.Refused(err) }} {
		if i := slices.IndexFunc(failures, fits); i >= 0 {
			chosen = i
			break
		}
	}

	var others []string
	for i, err := range failures {
		if i != chosen {
			others = append(others, err.Error())
		}
	}

	combined := &oci.Error{Kind: oci.Unreachable}
	if failure, ok := errors.AsType[*oci.Error](failures[chosen]); ok {
		*combined = *failure
	}
	combined.Err = fmt.Errorf("%w; and %s", failures[chosen], strings.Join(others, "; and "))
	return combined
}
