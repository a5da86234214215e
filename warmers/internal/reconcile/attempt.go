package reconcile

import (
	"context"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/warmers/internal/fetch"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/preflight"
)

// attempt brings one image to its wanted state. It checks the image, downloads it and saves its pin,
// each in a lane of its own.
type attempt struct {
	reconciler *Reconciler
	image      *image
	// list is the one in whose name the image is worked on.
	list lists.Record
	lane lane
	// ctx ends with the attempt, which may be abandoned at any time.
	ctx      context.Context
	cancel   context.CancelFunc
	progress fetch.Progress

	// These are set when the attempt's turn comes.
	batch    *batch
	interval time.Duration
	// objectStoreChanges is the value of Pins.ObjectStoreChanges.
	objectStoreChanges int64
	// requestID is set if the leader must check the image again for this attempt.
	requestID string
	work      *fetch.Attempt
}

// startAttempt needs r.mu to be held.
func (r *Reconciler) startAttempt(img *image) {
	list := img.shortestList()
	a := &attempt{
		reconciler: r,
		image:      img,
		list:       list,
		lane:       lane{list: list.Key, host: img.ref.Repo.Host, settings: img.settings.id},
	}
	a.ctx, a.cancel = context.WithCancel(r.ctx)
	img.attempt = a
	a.inLane(r.checks, a.check)
}

// endAttempt ends or abandons an image's attempt, if it has one. The caller holds r.mu.
func (r *Reconciler) endAttempt(img *image) {
	a := img.attempt
	if a == nil {
		return
	}
	img.attempt = nil
	a.cancel()
	if a.batch != nil {
		r.leaveBatch(a.batch)
	}
	r.queue.Done(img.key)
}

// inLane runs a step when its turn comes. After a panic the image has failed, and so is tried again later.
func (a *attempt) inLane(of *lanes, step func()) {
	of.submit(a.lane, func() {
		// Saves are not held back, since those that come together share one write.
		if await := a.reconciler.config.AwaitHeadroom; await != nil && of != a.reconciler.saves {
			await(a.ctx)
		}
		if a.ctx.Err() != nil || background.Run(step) {
			return
		}
		failure := preflight.Explain(background.ErrPanic, "warming it", preflight.Unreachable)
		a.conclude(fetch.Result{Found: preflight.Image{Failure: failure}}, time.Time{})
	})
}

// check is the first step. It takes another replica's word if there is one, and otherwise asks the upstream.
func (a *attempt) check() {
	if !a.begin() || a.follow() || a.ctx.Err() != nil {
		return
	}
	found := a.askUpstream()
	if found.Failure != nil {
		a.finish(found)
		return
	}
	a.inLane(a.reconciler.downloads, func() { a.finish(found) })
}

// begin reports false if the attempt has been abandoned.
func (a *attempt) begin() bool {
	if !a.joinBatch() {
		return false
	}
	img := a.image
	keyring, _ := a.batch.keyring() // The outcome has the error.
	a.work = a.reconciler.config.Fetcher.NewAttempt(a.ctx, fetch.Job{
		Declared:      img.declared,
		Ref:           img.ref,
		Options:       img.settings.options(),
		Referrers:     img.settings.referrers,
		Keyring:       keyring,
		Pins:          img.pins,
		Expires:       img.pins.Expiry(a.interval),
		PinsElsewhere: a.batch.pinsElsewhere,
		Progress:      &a.progress,
	})
	return true
}

func (a *attempt) joinBatch() bool {
	r := a.reconciler
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.ctx.Err() != nil {
		return false
	}
	a.batch = r.joinBatch(a)
	a.interval = a.image.interval()
	a.objectStoreChanges = r.config.Pins.ObjectStoreChanges()
	if a.image.isRequested() {
		a.requestID = a.image.request.id
	}
	if a.image.tagMoved && a.requestID == "" {
		a.requestID = NewRequestID()
	}
	a.image.tagMoved = false
	return true
}

func (a *attempt) askUpstream() preflight.Image {
	found := a.work.Check(a.batch.ctx, a.batch.checker())
	a.showVerdict(preflight.ResultOf(a.image.declared, found))
	return found
}

// finish is the second step. After a failed check it only keeps what is held.
func (a *attempt) finish(found preflight.Image) {
	if a.ctx.Err() != nil {
		return
	}
	result := a.work.Finish(found)
	if !a.retrySoon(result) {
		a.inLane(a.reconciler.saves, func() { a.conclude(result, time.Time{}) })
	}
}

// showVerdict shows a verdict before the attempt has ended.
func (a *attempt) showVerdict(verdict preflight.Result) {
	r := a.reconciler
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.ctx.Err() != nil {
		return
	}
	a.image.verdict = r.verdicts.consider(a.image.key, verdict)
	a.image.announce()
	if a.image.isRequested() {
		r.changes++
	}
}
