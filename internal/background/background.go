// Package background starts goroutines whose panic does not end the process. A
// mirror sits in front of every pod start, so one task's bug must not stop the rest.
// Each panic goes to the default logger with its stack, and is counted.
package background

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder/larder/internal/pause"
)

// restartDelay keeps a loop that always panics from flooding the log.
const restartDelay = 5 * time.Second

// ErrPanic is wrapped by the error that stands for a panic.
var ErrPanic = errors.New("internal error")

var panics atomic.Int64

// Panics is the number of panics that this process has survived.
func Panics() int64 { return panics.Load() }

// Catch calls work, and turns a panic into an error. It is for work whose result someone waits for.
func Catch(work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			panics.Add(1)
			slog.Error("a background task panicked", "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
			err = fmt.Errorf("%w: %v", ErrPanic, value)
		}
	}()
	return work()
}

// Run calls work, and reports whether it ended without a panic.
func Run(work func()) (finished bool) {
	err := Catch(func() error {
		work()
		return nil
	})
	return err == nil
}

// Go runs work in a new goroutine, and survives its panic.
func Go(work func()) { go Run(work) }

// Restarting calls a long-running loop, and again after each panic until ctx ends.
func Restarting(ctx context.Context, loop func()) {
	for !Run(loop) {
		if !pause.For(ctx, restartDelay) {
			return
		}
	}
}

// Group is a set of goroutines to wait for. Its zero value is ready for use.
type Group struct{ goroutines errgroup.Group }

// SetLimit makes Go wait while n goroutines are running.
func (g *Group) SetLimit(n int) { g.goroutines.SetLimit(n) }

// Go runs work in a new goroutine.
func (g *Group) Go(work func()) {
	g.goroutines.Go(func() error {
		Run(work)
		return nil
	})
}

// GoRestarting runs [Restarting] in a new goroutine.
func (g *Group) GoRestarting(ctx context.Context, loop func()) {
	g.Go(func() { Restarting(ctx, loop) })
}

// Wait returns when all the goroutines have ended.
func (g *Group) Wait() {
	_ = g.goroutines.Wait() // None returns an error.
}
