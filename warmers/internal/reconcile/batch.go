package reconcile

import (
	"context"
	"sync"
	"time"

	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/internal/checks"
	"github.com/larder/larder/warmers/internal/lists"
)

// batch is the attempts of a lane that came due together. They share one checker, so a layer
// that many of their images have is asked about once. No answer in it is older than started.
type batch struct {
	lane    lane
	started time.Time
	// requests is the reconciler's count of requests at the start.
	requests int64
	attempts int
	// ctx lasts until the last of the attempts has ended.
	ctx    context.Context
	cancel context.CancelFunc

	// These are worked out when they are first needed.
	keyring       func() (upstream.Keyring, error)
	checker       func() *checks.Checker
	pinsElsewhere func() []shared.ListPins
}

// joinBatch gives an attempt a batch that began after its image came due. The caller holds r.mu.
func (r *Reconciler) joinBatch(a *attempt) *batch {
	b := r.batches[a.lane]
	if b == nil || b.started.Before(a.image.due) || b.requests < a.image.request.order {
		b = r.newBatch(a.lane, a.list, a.image.settings)
		r.batches[a.lane] = b
	}
	b.attempts++
	return b
}

// leaveBatch needs r.mu to be held.
func (r *Reconciler) leaveBatch(b *batch) {
	b.attempts--
	if b.attempts > 0 {
		return
	}
	b.cancel()
	if r.batches[b.lane] == b {
		delete(r.batches, b.lane)
	}
}

func (r *Reconciler) newBatch(key lane, list lists.Record, wanted settings) *batch {
	b := &batch{lane: key, started: time.Now(), requests: r.requests}
	b.ctx, b.cancel = context.WithCancel(r.ctx)
	b.keyring = sync.OnceValues(func() (upstream.Keyring, error) { return r.readKeyring(b.ctx, list) })
	b.checker = sync.OnceValue(func() *checks.Checker {
		keyring, _ := b.keyring() // Without it private images are denied, and the status says why.
		return r.config.Fetcher.Checks.NewChecker(wanted.options(), keyring)
	})
	b.pinsElsewhere = sync.OnceValue(func() []shared.ListPins {
		return append(r.config.Replicas.PinsOf(b.ctx, list.Key), r.config.Pins.Published(b.ctx, list.Key))
	})
	return b
}

func (r *Reconciler) readKeyring(ctx context.Context, list lists.Record) (upstream.Keyring, error) {
	keyring, err := r.config.Keyring(ctx, list)
	if err != nil && ctx.Err() == nil {
		r.loginWarning.Do(func() {
			r.config.Log.Warn("a warm list's credentials cannot be read", "list", list.Name, "cause", err)
		})
	}
	return keyring, err
}
