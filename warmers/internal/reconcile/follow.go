package reconcile

import (
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers/internal/fetch"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/replica"
	"github.com/larder/larder/warmers/preflight"
)

// One replica, the leader, asks the upstream about an image. The others follow it: they take its verdict
// and copy what it has pinned. Whenever that does not work out, a follower does the work itself.
const (
	// spreadTime is how long a leader may take to read a new list from its source.
	spreadTime = 2 * time.Second
	spreadPoll = 100 * time.Millisecond
	// followDelay has a follower ask just after the leader's next attempt has begun.
	followDelay = 20 * time.Millisecond
)

// following is an attempt's conversation with one leader.
type following struct {
	attempt *attempt
	leader  string
	// answer is the leader's last one.
	answer replica.Answer
}

// follow leaves the check to another replica, and reports whether one has taken it.
func (a *attempt) follow() bool {
	for _, leader := range a.reconciler.config.Replicas.Leaders() {
		f := &following{attempt: a, leader: leader}
		if !f.begin() || !f.await(false) {
			continue
		}
		if f.answer.Result.Verdict != preflight.OK {
			return f.takeFailure()
		}
		a.showVerdict(f.answer.Result)
		a.inLane(a.reconciler.downloads, f.copyOrFetch)
		return true
	}
	return false
}

// begin reports whether the leader checks this image, and at least as often as this replica would.
func (f *following) begin() bool {
	a := f.attempt
	question := replica.Question{Image: a.image.key, Request: a.requestID, List: a.list.Key}
	for f.ask(question) {
		if f.answer.Attempt != 0 {
			return f.answer.Interval <= a.interval
		}
		mayStillCome := time.Since(a.image.created) < spreadTime && a.list.Source != lists.FromAdmission
		if !mayStillCome || !pause.For(a.ctx, spreadPoll) {
			break
		}
	}
	return false
}

// await waits until the leader's attempt is done or, unless untilDone is set, its check has passed.
// It reports false if the leader has gone, or no longer has the image.
func (f *following) await(untilDone bool) bool {
	for !endsTheWait(f.answer, untilDone) {
		question := replica.Question{Image: f.attempt.image.key, Attempt: f.answer.Attempt, UntilDone: untilDone}
		if !f.ask(question) || f.answer.Attempt == 0 {
			return false
		}
	}
	return true
}

func endsTheWait(answer replica.Answer, untilDone bool) bool {
	return answer.Done || !untilDone && answer.Result.Verdict == preflight.OK
}

func (f *following) ask(question replica.Question) (answered bool) {
	a := f.attempt
	replicas := a.reconciler.config.Replicas
	answer, err := replicas.AskLeader(a.ctx, f.leader, question)
	f.answer = answer
	a.reconciler.config.Moves.Merge(answer.History.Tag, answer.History.Versions)
	// An edit may have dropped the image at the leader. Here it then ends this attempt, and spares the upstream.
	if err == nil && answer.Attempt == 0 && a.list.Source == lists.FromAPI {
		_ = replicas.CatchUp(a.reconciler.ctx) // Without Redis, the attempt goes on.
	}
	return err == nil
}

// copyOrFetch is the download step of an image whose check has passed.
func (f *following) copyOrFetch() {
	a := f.attempt
	if f.await(true) && (f.copyPinned() || f.takeFailure()) {
		return
	}
	if a.ctx.Err() == nil {
		a.finish(a.askUpstream())
	}
}

func (f *following) copyPinned() bool {
	a, result := f.attempt, f.answer.Result
	if result.Verdict != preflight.OK || f.answer.Pin.Root == "" || !a.work.CopyChecked(f.answer.Pin) {
		return false
	}
	found := preflight.Image{Digest: result.Digest, Warnings: result.Warnings}
	a.conclude(fetch.Result{Found: found, Held: true}, f.nextAttempt())
	return true
}

// takeFailure accepts a verdict that would be the same here. Others, such as an upstream that cannot be
// reached, may be the leader's own trouble. Either way, the state is that of what this replica holds.
func (f *following) takeFailure() bool {
	a, result := f.attempt, f.answer.Result
	if !result.Verdict.Broken() && result.Verdict != preflight.RateLimited {
		return false
	}
	failure := &preflight.Failure{Verdict: result.Verdict, Detail: result.Detail}
	found := preflight.Image{Digest: result.Digest, Warnings: result.Warnings, Failure: failure}
	a.conclude(a.work.Finish(found), f.nextAttempt())
	return true
}

func (f *following) nextAttempt() time.Time {
	return time.Now().Add(max(0, f.answer.NextIn) + followDelay)
}
