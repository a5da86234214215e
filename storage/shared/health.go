package shared

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"
)

var errUnprobed = errors.New("the object store has not answered yet")

// period is a stretch of time that ends with a failure. Its zero value is one that has not begun.
type period struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// begin starts a new period, unless one is running.
func (p *period) begin() {
	if p.ctx == nil || p.ctx.Err() != nil {
		p.ctx, p.cancel = context.WithCancelCause(context.Background())
	}
}

func (p *period) end(cause error) {
	if p.cancel != nil {
		p.cancel(cause)
	}
}

// health records whether the object store is up.
type health struct {
	log *slog.Logger

	mu        sync.Mutex
	err       error // nil while the store is up
	changes   int64
	changedAt time.Time
	onChange  func(up bool)

	// Results are numbered, so that a slow old one does not replace a newer one.
	issued, recorded int64
	lastProbe        time.Time

	// untilFailure ends at any failure, and untilFailedProbe only when a probe confirms it.
	untilFailure, untilFailedProbe period
}

// nextNumber gives a result its place in the order.
func (h *health) nextNumber() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.issued++
	return h.issued
}

// fail records that a call has just failed.
func (h *health) fail(err error) { h.record(h.nextNumber(), err, false) }

// record takes a result, unless a later one has been recorded.
func (h *health) record(number int64, err error, byProbe bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if number < h.recorded {
		return
	}
	h.recorded = number

	before := h.err
	h.err = err
	up := err == nil
	changed := up != (before == nil)
	if changed {
		if h.onChange != nil {
			h.onChange(up)
		}
		h.changes++
		h.changedAt = time.Now()
	}

	if up {
		h.untilFailure.begin()
		h.untilFailedProbe.begin()
	} else {
		h.untilFailure.end(err)
		if byProbe {
			h.untilFailedProbe.end(err)
		}
	}

	first := errors.Is(before, errUnprobed)
	switch {
	case !up && (changed || first):
		h.log.Error("the object store cannot be used; pulls go on without it", "cause", err)
	case changed && !first:
		h.log.Info("the object store is back")
	}
}

// admitProbe returns the store's failure if it is too soon for another probe.
//
// Each probe of a hung volume leaves a goroutine stuck. So while any is stuck, probes are spaced by half
// the age of the outage, which comes to about 40 in a year. They do not stop altogether, because calls to
// a volume that has been mounted anew may never return.
func (h *health) admitProbe(anyStuck bool) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	spacing := max(time.Second, h.lastProbe.Sub(h.changedAt)/2)
	if anyStuck && h.err != nil && time.Since(h.lastProbe) < spacing {
		return h.err
	}
	h.lastProbe = time.Now()
	return nil
}

// during returns a context that also ends with the period. It has ended already if the store is down.
func (h *health) during(ctx context.Context, p *period) (context.Context, context.CancelFunc) {
	h.mu.Lock()
	err := h.err
	current := p.ctx
	h.mu.Unlock()

	ctx, cancel := context.WithCancelCause(ctx)
	if err != nil {
		cancel(err)
		return ctx, func() {}
	}
	stop := context.AfterFunc(current, func() { cancel(context.Cause(current)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Err says why the object store is not in use. It is nil while the store is up.
func (s *ObjectStore) Err() error {
	if s == nil {
		return errUnprobed
	}
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	return s.health.err
}

// Changes counts the times that the object store has gone down or come up.
func (s *ObjectStore) Changes() int64 {
	if s == nil {
		return 0
	}
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	return s.health.changes
}

// OnChange calls notify with the present state, and then with each change, in order and before
// [ObjectStore.Err] or [ObjectStore.Changes] shows it. It replaces any earlier function.
// notify must not call the object store.
func (s *ObjectStore) OnChange(notify func(up bool)) {
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	s.health.onChange = notify
	notify(s.health.err == nil)
}

// WhileUp returns a context that also ends, with the failure as its cause, once the object store is down.
// The object store must not be nil.
func (s *ObjectStore) WhileUp(ctx context.Context) (context.Context, context.CancelFunc) {
	return s.health.during(ctx, &s.health.untilFailure)
}
