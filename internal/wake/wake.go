// Package wake tells a loop that it has work.
package wake

import (
	"context"
	"time"
)

// Signal makes one wake-up of any number of calls.
type Signal chan struct{}

// New returns a signal that has not been sent.
func New() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns on the signal, or after d at the latest. It reports whether that was before ctx ended.
func (s Signal) Wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-s:
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
