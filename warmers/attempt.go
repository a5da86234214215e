package warmers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

const (
	// downloadsPerHost is how many images of a list are fetched at once.
	downloadsPerHost = 8
	// Within a pass, a passing failure is tried again this often. Each request has already waited out any short rate limit.
	quickRetries = 3
	firstRetry   = 250 * time.Millisecond
)

// attempt is one image's part in a pass.
type attempt struct {
	*list
	ctx       context.Context
	index     int
	declared  imagelist.Image
	ref       oci.Reference
	turns     chan struct{}
	elsewhere func() []shared.ListPins
	named     upstream.Keyring // the list's
	used      upstream.Logins  // those that this image needs
	// lacksEntries is set if the last fetch left out some of the index, so that not every client could pull it.
	lacksEntries bool
}

func (a *attempt) check(checker *Checker) (found preflight.Image) {
	found, a.used = checker.Check(a.ctx, a.declared, a.ref)
	if repo, grants := a.ref.Repo, a.warmer.Grants; a.used != nil && grants != nil && len(found.Manifests) > 0 {
		// Nodes that have the same credentials can then pull in an outage.
		grants.Accept(a.ctx, repo, a.used[repo.Host])
		grants.NotePrivate(repo, true)
	}
	return found
}

// view is the mirror as a node that pulls this image sees it.
func (a *attempt) view() mirror.View { return a.warmer.Mirror.As(a.used) }

func (a *attempt) showVerdict(found preflight.Image) {
	if a.ctx.Err() != nil {
		return
	}
	result := preflight.ResultOf(a.declared, found)
	var before preflight.Verdict
	a.update(a.index, func(s *ImageStatus) {
		// A check cannot tell that a download would go better this time.
		if before = s.Verdict; s.State == Warming || found.Failure != nil {
			s.Result = result
		}
	})
	if found.Failure != nil && result.Verdict != before && !errors.Is(found.Failure, upstream.ErrOffline) {
		a.warmer.Log.Warn("a declared image has a problem", "list", a.Name, "reference", result.Reference, "verdict", result.Verdict, "cause", result.Detail)
	}
}

// guard runs a step of the attempt. After a panic the image has failed, and so is tried again later.
func (a *attempt) guard(step func()) {
	if !background.Run(step) {
		found := preflight.Image{Failure: preflight.Explain(background.ErrPanic, "warming it", preflight.Unreachable)}
		a.conclude(ImageStatus{Result: preflight.ResultOf(a.declared, found), State: Failed, settled: time.Now()})
	}
}

// inTurn runs work as one of the host's few downloads.
func (a *attempt) inTurn(work func()) {
	select {
	case a.turns <- struct{}{}:
		defer func() { <-a.turns }()
		work()
	case <-a.ctx.Done():
	}
}

func (a *attempt) finish(found preflight.Image) {
	for try := 0; a.ctx.Err() == nil; try++ {
		if found.Failure == nil && a.used != nil && a.warmer.Grants == nil {
			a.settle(found, false)
			return
		}
		if found.Failure == nil {
			a.inTurn(func() { found = a.fetch(found) })
			a.showVerdict(found)
		}
		if a.ctx.Err() != nil {
			return
		}
		held := found.Failure == nil || a.keepHeld(found.Digest) && !a.lacksEntries
		wait, again := retryAfter(found.Failure, try)
		// Where an older version stands in, only a download that broke off is worth hurrying.
		if !again || held && found.Digest == "" {
			a.settle(found, held)
			return
		}
		if pause.For(a.ctx, wait) {
			a.inTurn(func() { found = a.check(a.newChecker(a.named)) })
		}
	}
}

func retryAfter(failure *preflight.Failure, try int) (wait time.Duration, again bool) {
	switch {
	case failure == nil || try == quickRetries || errors.Is(failure, upstream.ErrOffline):
	case failure.Verdict == preflight.Unreachable:
		return firstRetry << try, oci.KindOf(failure) != oci.Timeout // That has taken long enough.
	case failure.Verdict == preflight.DigestMismatch:
		return firstRetry, try == 0 && oci.KindOf(failure) == oci.Corrupt // It may have happened on the way.
	}
	return 0, false
}

func (a *attempt) settle(found preflight.Image, held bool) {
	store := a.warmer.Store
	// What has arrived stays pinned only while the rest may still come.
	if found.Failure == nil || !found.Failure.Verdict.Inconclusive() {
		store.Unpin(arrivingPin(a.Key, a.declared.Reference))
	}
	status := ImageStatus{Result: preflight.ResultOf(a.declared, found), State: Failed, settled: time.Now()}
	if pin := store.Pin(wholePin(a.Key, a.declared.Reference)); held {
		status.State, status.HeldDigest, status.Private = Warm, pin.Root, pin.Private
		for _, d := range pin.Digests {
			item, _ := store.Peek(d)
			status.Size += item.Size
		}
		// Some of it may be in the object store alone.
		a.progress(func(s *ImageStatus) { status.Size = max(status.Size, s.Size) })
		if status.Fetched = status.Size; found.Digest != "" && found.Digest != pin.Root {
			status.Warnings = append(status.Warnings, fmt.Sprintf("what is held is the earlier %s, which the tag gives only in an outage", pin.Root))
		}
	}
	if !held {
		a.warmer.budget.retire(wholePin(a.Key, a.declared.Reference))
	}
	if found.Failure == nil && !held {
		status.Detail = notFetchedPrivate
	}
	if found.Failure != nil {
		if status.retryAt = oci.RetryAt(found.Failure); !held && status.Verdict == preflight.NoSpace && !a.Discovered {
			status.missing = a.warmer.space.missing(found.Parts())
		}
	}
	a.conclude(status)
}

// conclude ends the attempt. After the first pass, one image can turn its list ready, so its pin is saved first.
func (a *attempt) conclude(status ImageStatus) {
	if status.State == Warm && !a.warming() {
		if err := a.warmer.Store.Sync(); err != nil {
			status.State, status.Verdict, status.Detail = Failed, preflight.NoSpace, "its pin could not be saved: "+err.Error()
		}
	}
	a.update(a.index, func(s *ImageStatus) { *s = status })
}
