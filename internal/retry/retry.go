// Package retry waits out failures that are expected to end soon, such as a short rate limit.
//
// The code that reports a failure decides whether it is one of those, and so also ends the waiting.
// The code that starts the work says in its context how long it may wait. Each request waits by
// itself: under a limit of one request a second, two in a row would never both succeed.
package retry

import (
	"context"
	"errors"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
)

// clientTimeout leaves time for an answer within the 10 s that a client is promised.
const clientTimeout = 5 * time.Second

type shortLived struct{ error }

func (s shortLived) Unwrap() error { return s.error }

// Soon returns a failure that is worth trying again at the given time.
func Soon(kind oci.Kind, at time.Time, cause error) *oci.Error {
	return &oci.Error{Kind: kind, RetryAt: at, Err: shortLived{cause}}
}

// IsSoon reports whether err came from [Soon].
func IsSoon(err error) bool {
	_, ok := errors.AsType[shortLived](err)
	return ok && !oci.RetryAt(err).IsZero()
}

type policyKey struct{}

// policy reports whether a failure from [Soon] is to be waited out.
type policy func(error) bool

// Patiently marks work that no client waits for.
func Patiently(ctx context.Context) context.Context {
	return context.WithValue(ctx, policyKey{}, policy(func(error) bool { return true }))
}

// ForClient marks work that waits for rate limits only, and for a few seconds in all. containerd
// does not wait before its own retries, and would use them all up on one 429.
func ForClient(ctx context.Context) context.Context {
	giveUp := time.Now().Add(clientTimeout)
	return context.WithValue(ctx, policyKey{}, policy(func(err error) bool {
		return oci.KindOf(err) == oci.RateLimited && oci.RetryAt(err).Before(giveUp)
	}))
}

// Never marks work that does not wait, like work with no mark.
func Never(ctx context.Context) context.Context {
	return context.WithValue(ctx, policyKey{}, policy(nil))
}

// ShouldWait reports whether the work of ctx would wait for err to pass.
func ShouldWait(ctx context.Context, err error) bool {
	waitsFor, _ := ctx.Value(policyKey{}).(policy)
	return waitsFor != nil && IsSoon(err) && waitsFor(err)
}

// Do repeats a call for as long as its failure is worth waiting for.
func Do[T any](ctx context.Context, call func() (T, error)) (T, error) {
	for {
		value, err := call()
		if !ShouldWait(ctx, err) || !pause.For(ctx, time.Until(oci.RetryAt(err))) {
			return value, err
		}
	}
}
