// Package flight shares one call among its concurrent callers. Unlike
// singleflight's, the call belongs to an owner and outlives any of its callers.
package flight

import (
	"context"
	"sync"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/oci"
)

// Owner runs background work and ends it on Close.
type Owner struct {
	life    context.Context
	end     context.CancelCauseFunc
	mu      sync.Mutex
	running int
	idle    sync.Cond // Unlike a WaitGroup, it allows new work during Close.
}

// NewOwner returns an owner that is ready for work.
func NewOwner() *Owner {
	o := &Owner{}
	o.idle.L = &o.mu
	o.life, o.end = context.WithCancelCause(context.Background())
	return o
}

// Go runs work with the values of ctx, such as its trace, and the owner's
// lifetime. After Close, work is still run, with a context that has ended.
func (o *Owner) Go(ctx context.Context, work func(context.Context)) {
	ctx = detached{Context: o.life, values: context.WithoutCancel(ctx)}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.running++
	background.Go(func() {
		defer o.finish()
		work(ctx)
	})
}

func (o *Owner) finish() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.running--
	if o.running == 0 {
		o.idle.Broadcast()
	}
}

type detached struct {
	context.Context
	values context.Context
}

func (d detached) Value(key any) any {
	if v := d.Context.Value(key); v != nil {
		return v
	}
	return d.values.Value(key)
}

// Close cancels all work and waits for it.
func (o *Owner) Close() {
	o.end(oci.Errorf(oci.Overloaded, "the mirror is shutting down"))
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.running > 0 {
		o.idle.Wait()
	}
}

// Group holds the calls under way. Its zero value is ready for use.
type Group[K comparable, V any] struct {
	mu    sync.Mutex
	calls map[K]*Call[V]
}

// Call is one run of a function.
type Call[V any] struct {
	started time.Time
	done    chan struct{}
	value   V
	err     error
}

// Join returns the call under way for key, starting fn if there is none.
func (g *Group[K, V]) Join(ctx context.Context, owner *Owner, key K, fn func(context.Context) (V, error)) *Call[V] {
	g.mu.Lock()
	defer g.mu.Unlock()
	if call := g.calls[key]; call != nil {
		return call
	}
	if g.calls == nil {
		g.calls = map[K]*Call[V]{}
	}
	call := &Call[V]{started: time.Now(), done: make(chan struct{})}
	g.calls[key] = call
	owner.Go(ctx, func(ctx context.Context) {
		call.err = background.Catch(func() (err error) {
			call.value, err = fn(ctx)
			return err
		})
		g.mu.Lock()
		delete(g.calls, key)
		g.mu.Unlock()
		close(call.done)
	})
	return call
}

// Age is how long ago the call began.
func (c *Call[V]) Age() time.Duration { return time.Since(c.started) }

// Wait returns the call's result. Ending ctx detaches only this caller, and hides no result that is there.
func (c *Call[V]) Wait(ctx context.Context) (V, error) {
	select {
	case <-c.done:
	case <-ctx.Done():
	}
	select {
	case <-c.done:
		return c.value, c.err
	default:
		var none V
		return none, context.Cause(ctx)
	}
}
