package upstream

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
)

const (
	// A download ends once it has brought nothing for so many tries and for so
	// long, which is enough for a registry to restart.
	minFruitlessTries = 3
	resumeFor         = 10 * time.Second
	// waitOutFor is how long it waits for a rate limit. containerd ends a pull after five minutes with no bytes.
	waitOutFor = 4 * time.Minute
)

// retries counts a stream's tries since it last brought a byte.
type retries struct {
	tries  int
	since  time.Time
	pauses backoff.ExponentialBackOff
}

// await waits until it is time for another try after cause, and reports whether there is to be one.
func (r *retries) await(ctx context.Context, cause error) bool {
	if r.tries == 0 {
		r.tries = 1
		r.since = time.Now()
		r.pauses = backoff.ExponentialBackOff{
			InitialInterval:     100 * time.Millisecond,
			RandomizationFactor: 0.3,
			Multiplier:          3,
			MaxInterval:         time.Second,
		}
		return ctx.Err() == nil
	}

	kind := oci.KindOf(cause)
	switch {
	case cause == nil || errors.Is(cause, errTooSlow):
		return ctx.Err() == nil
	case kind == oci.RateLimited || retry.IsSoon(cause):
		// Until then, tries are answered from memory. They do find a source that has been added since.
		at := oci.RetryAt(cause)
		return at.Before(r.since.Add(waitOutFor)) && pause.For(ctx, min(time.Until(at), time.Second))
	case kind != oci.Timeout && !transient(cause):
		return false
	case r.tries >= minFruitlessTries && time.Since(r.since) >= resumeFor:
		return false
	}
	r.tries++
	return pause.For(ctx, r.pauses.NextBackOff())
}
