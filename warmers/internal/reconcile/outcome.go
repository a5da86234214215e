package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers/internal/fetch"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/preflight"
)

// A passing failure is tried again this often, at doubling intervals, before it counts as an outcome.
// Each request has already waited out any short rate limit.
const (
	maxQuickRetries = 3
	firstQuickRetry = 250 * time.Millisecond
)

// retrySoon ends an attempt without an outcome if its failure may pass in a moment, and reports whether it did.
func (a *attempt) retrySoon(result fetch.Result) bool {
	r, img := a.reconciler, a.image
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.ctx.Err() != nil || !worthQuickRetry(result, img.quickRetries) {
		return false
	}
	r.auditImage(img)
	r.endAttempt(img)
	r.schedule(img, a.batch.started.Add(firstQuickRetry<<img.quickRetries))
	img.quickRetries++
	return true
}

func worthQuickRetry(result fetch.Result, retries int) bool {
	failure := result.Found.Failure
	if failure == nil || retries == maxQuickRetries || errors.Is(failure, upstream.ErrOffline) {
		return false
	}
	// Where an older version stands in, only a download that broke off is worth hurrying.
	if result.Held && result.Found.Digest == "" {
		return false
	}
	switch failure.Verdict {
	case preflight.Unreachable:
		return oci.KindOf(failure) != oci.Timeout // A timeout has taken long enough.
	case preflight.DigestMismatch:
		return retries == 0 && oci.KindOf(failure) == oci.Corrupt // It may have happened on the way.
	}
	return false
}

// conclude ends an attempt with an outcome. leadersNext is zero unless it is a leader's outcome.
func (a *attempt) conclude(result fetch.Result, leadersNext time.Time) {
	r, img := a.reconciler, a.image
	if a.ctx.Err() != nil {
		return
	}
	// "Warm" must hold through a crash.
	var saveErr error
	if result.Held {
		saveErr = r.config.Pins.Save()
	}
	_, loginErr := a.batch.keyring()

	r.mu.Lock()
	defer r.mu.Unlock()
	if a.ctx.Err() != nil {
		return
	}
	before := img.outcome
	verdict := r.verdicts.consider(img.key, preflight.ResultOf(img.declared, result.Found))
	img.outcome = outcome{
		number:  before.number + 1,
		verdict: verdict,
		status:  r.statusAfter(img, verdict, result, saveErr),
		checked: a.batch.started,
		ended:   time.Now(),
		missing: result.Missing,
	}
	if loginErr != nil {
		img.outcome.loginError = loginErr.Error()
	}
	r.verdicts.noteHeld(img.key, img.isWarm())
	a.logProblem(before.status, result)

	img.verdict = preflight.Result{}
	img.quickRetries = 0
	r.endAttempt(img)
	r.scheduleNext(img, result.Found.Failure, leadersNext)
	// A repair does not reach an attempt that is under way, so any since this one began is due again.
	r.repaired = min(r.repaired, a.objectStoreChanges)
	r.tellLists(img)
	r.wakeOthersOfTag(img)
}

// statusAfter works out an image's status from the result of an attempt. The caller holds r.mu.
func (r *Reconciler) statusAfter(
	img *image, verdict preflight.Result, result fetch.Result, saveErr error,
) lists.ImageStatus {
	status := lists.ImageStatus{Result: verdict, State: lists.Failed}
	if !result.Held {
		status.Detail = cmp.Or(status.Detail, result.Detail)
		return status
	}
	version, problem := r.pullsOffline(img)
	// A pin that has not changed was saved before.
	if saveErr != nil && version.Pin.Root != img.outcome.status.HeldDigest {
		status.Verdict, status.Detail = preflight.NoSpace, "its pin could not be saved: "+saveErr.Error()
		return status
	}
	if problem != "" {
		status.Detail = cmp.Or(status.Detail, problem)
		return status
	}

	status.State = lists.Warm
	status.HeldDigest = version.Pin.Root
	status.Private = version.Pin.Private
	status.Size = version.Size
	status.Fetched = version.Size
	if status.Digest != "" && status.Digest != status.HeldDigest {
		status.Warnings = append(slices.Clip(status.Warnings),
			fmt.Sprintf("the cached version is the earlier %s, which is served only in an outage", status.HeldDigest))
	}
	return status
}

// scheduleNext keeps a follower in step with its leader, but lets it retry what it does not hold. The caller holds r.mu.
func (r *Reconciler) scheduleNext(img *image, failure *preflight.Failure, leadersNext time.Time) {
	due := r.nextAttempt(img, failure)
	switch {
	case img.isRequested():
		due = time.Now()
	case img.tagMoved:
		due = img.outcome.checked.Add(minWakeGap)
	case !leadersNext.IsZero() && (img.isWarm() || leadersNext.Before(due)):
		due = leadersNext
	}
	r.schedule(img, due)
}

// nextAttempt counts from the start of the check, so that images which were checked together stay together.
func (r *Reconciler) nextAttempt(img *image, failure *preflight.Failure) time.Time {
	wait := img.interval()
	conclusive := failure == nil || failure.Verdict.Broken()
	if img.isWarm() && conclusive {
		r.retries.Forget(img.key)
	} else {
		wait = min(wait, r.retries.When(img.key))
	}
	due := img.outcome.checked.Add(wait)
	if failure != nil && oci.RetryAt(failure).After(due) {
		return oci.RetryAt(failure)
	}
	return due
}

// tellLists passes an image's new outcome on to its lists. The caller holds r.mu.
func (r *Reconciler) tellLists(img *image) {
	r.changes++
	img.announce()
	for list, m := range img.members {
		answered := m.isWaiting() && m.awaited <= img.outcome.number
		if answered {
			m.stopWaiting()
		}
		if !answered || m.list.waiting > 0 {
			r.config.Publisher.Soon(list)
			continue
		}
		r.settleIfDone(m.list)
		r.config.Log.Info("warm list "+string(m.list.stateOfImages()),
			"list", list.Name, "source", list.Source, "revision", m.list.record.Revision, "images", len(m.list.members))
	}
}

// wakeOthersOfTag has the same tag checked under other settings, if it has moved
// since they last saw it. Lists that name one tag share what it gives. The caller holds r.mu.
func (r *Reconciler) wakeOthersOfTag(img *image) {
	if img.outcome.status.Verdict != preflight.OK {
		return
	}
	for _, other := range r.images[img.key.Reference] {
		known := other.outcome.status.Digest
		if known != "" && known != img.outcome.status.Digest {
			other.tagMoved = true
			r.wake(other)
		}
	}
}

func (a *attempt) logProblem(before lists.ImageStatus, result fetch.Result) {
	now := a.image.outcome.status
	failure := result.Found.Failure
	if failure != nil && now.Verdict != before.Verdict && !errors.Is(failure, upstream.ErrOffline) {
		a.reconciler.config.Log.Warn("a declared image has a problem",
			"list", a.list.Name, "reference", now.Reference, "verdict", now.Verdict, "cause", now.Detail)
	}
}
