// Package retry waits out failures that are expected to end soon, such as a short rate limit.
// Whoever reports a failure decides whether it is one of those, and so also ends the waiting.
package retry

import (
	"context"
	"errors"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
)

// clientPatience leaves time for an answer within the 10 s that a client is promised.
const clientPatience = 5 * time.Second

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

// Patiently repeats a call for as long as it fails with [Soon]. It is for work that no client waits for.
func Patiently[T any](ctx context.Context, call func() (T, error)) (T, error) {
	return while(ctx, call, IsSoon)
}

// ForClient repeats a call while it meets a short rate limit, for a few seconds at most.
// containerd does not wait before its own retries, and would use them all up on one 429.
func ForClient[T any](ctx context.Context, call func() (T, error)) (T, error) {
	giveUp := time.Now().Add(clientPatience)
	return while(ctx, call, func(err error) bool {
		return IsSoon(err) && oci.KindOf(err) == oci.RateLimited && oci.RetryAt(err).Before(giveUp)
	})
}

func while[T any](ctx context.Context, call func() (T, error), worthWaiting func(error) bool) (T, error) {
	for {
		value, err := call()
		if !worthWaiting(err) || !pause.For(ctx, time.Until(oci.RetryAt(err))) {
			return value, err
		}
	}
}
