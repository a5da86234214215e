package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/pinning"
	"github.com/larder/larder/warmers/internal/replica"
	"github.com/larder/larder/warmers/preflight"
)

// A request that waits for a list asks the other replicas at doubling intervals.
const (
	firstPeerPoll   = 50 * time.Millisecond
	longestPeerPoll = time.Second
)

// maxPatternsNamed bounds the patterns in a list's detail.
const maxPatternsNamed = 3

// Await reports on a list as soon as it is not warming on any replica, or wait has passed.
func (r *Reconciler) Await(ctx context.Context, list lists.Key, wait time.Duration) (lists.Status, error) {
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	for poll := firstPeerPoll; ; poll = min(2*poll, longestPeerPoll) {
		r.awaitOwnImages(waiting, list)
		r.pollDependencies(ctx)
		status, err := r.Status(list)
		if err != nil || status.State != lists.Warming || !pause.For(waiting, poll) {
			return status, err
		}
	}
}

func (r *Reconciler) awaitOwnImages(ctx context.Context, list lists.Key) {
	for ctx.Err() == nil {
		changed, published, warming := r.waitFor(list)
		if !warming {
			return
		}
		select {
		case <-changed:
		case <-published:
		case <-ctx.Done():
		}
	}
}

// waitFor returns the channels that tell when a warming list may no longer be so.
func (r *Reconciler) waitFor(list lists.Key) (changed, published <-chan struct{}, warming bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.selections[list]
	switch {
	case s == nil || !s.isWarming():
		return nil, nil, false
	case s.isWaiting():
		return s.changed, nil, true
	}
	return s.changed, s.published, true
}

// pollDependencies finds out now what would otherwise be noticed within seconds, so that the next status is true.
func (r *Reconciler) pollDependencies(ctx context.Context) {
	r.config.Pins.ProbeObjectStore(ctx)
	r.config.Replicas.Poll(ctx)
}

// Status reports on a list from memory.
func (r *Reconciler) Status(list lists.Key) (lists.Status, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.audit()
	s := r.selections[list]
	if s == nil {
		return lists.Status{}, lists.NotFound(list.Name)
	}
	return r.statusOf(s), nil
}

// CurrentStatuses asks the other replicas and the object store, and then reports on every list.
func (r *Reconciler) CurrentStatuses(ctx context.Context) []lists.Status {
	r.pollDependencies(ctx)
	return r.Statuses()
}

// Statuses reports on every list from memory, in the order of their names.
func (r *Reconciler) Statuses() []lists.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.audit()
	statuses := []lists.Status{}
	for _, list := range slices.SortedFunc(maps.Keys(r.selections), lists.Compare) {
		statuses = append(statuses, r.statusOf(r.selections[list]))
	}
	return statuses
}

// Summaries tells the other replicas how each list stands on this one.
func (r *Reconciler) Summaries() map[lists.Key]replica.Summary {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.audit()
	summaries := map[lists.Key]replica.Summary{}
	for list, s := range r.selections {
		summaries[list] = r.summaryOf(s)
	}
	return summaries
}

// Version changes whenever a status may have, other than in the progress of a download.
func (r *Reconciler) Version() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.audit()
	return fmt.Sprint(r.run, " ", r.changes, " ", r.config.Publisher.Finished())
}

func (r *Reconciler) statusOf(s *selection) lists.Status {
	list := s.record
	status := lists.Status{
		Key:          list.Key,
		Revision:     list.Revision,
		Platforms:    s.platformNames(),
		Refresh:      cmp.Or(list.Refresh, lists.DefaultRefresh),
		Referrers:    list.Referrers,
		PrePull:      list.PrePull,
		NodeSelector: list.NodeSelector,
		Checked:      s.checked(),
		SourceError:  list.SourceError,
		Patterns:     list.PatternStatuses(),
		Images:       make([]lists.ImageStatus, len(s.members)),
		Warnings:     list.Warnings,
	}
	status.State, status.Detail = r.config.Replicas.StateOf(list.Key, r.summaryOf(s))
	if needed := s.bytesNeeded(); needed > 0 {
		status.BytesNeeded = needed
		status.BytesFree = r.config.Pins.Space().Free()
	}
	for i, m := range s.members {
		status.Images[i] = r.imageStatusOf(m)
		status.Images[i].Sources = list.AllImages()[i].Sources
		status.Images[i].LastMove = r.config.Moves.LastMove(m.image.tag())
	}
	return status
}

func (r *Reconciler) imageStatusOf(m *member) lists.ImageStatus {
	img := m.image
	if !m.isWaiting() {
		return img.outcome.status
	}
	status := lists.ImageStatus{Result: img.verdict, State: lists.Warming}
	status.Reference = img.key.Reference
	status.HeldDigest = r.config.Pins.Of(m.list.record.Key, img.key.Reference).Root
	if img.attempt != nil {
		status.Size = img.attempt.progress.Size.Load()
		status.Fetched = img.attempt.progress.Fetched.Load()
	}
	return status
}

func (r *Reconciler) summaryOf(s *selection) replica.Summary {
	summary := replica.Summary{Hash: s.hash, Revision: s.record.Revision, State: s.stateOfImages()}
	if summary.State == lists.Failed {
		summary.Detail = r.explainFailure(s)
	}
	if s.isWarming() {
		summary.State = lists.Warming
	}
	return summary
}

func (r *Reconciler) explainFailure(s *selection) string {
	failed := s.failedImages()
	emptyPatterns := s.record.EmptyPatterns()
	emptyPatterns = emptyPatterns[:min(len(emptyPatterns), maxPatternsNamed)]
	if len(failed) == 0 {
		return cmp.Or(strings.Join(emptyPatterns, "; "), s.record.SourceError)
	}
	first := failed[0].outcome
	parts := []string{fmt.Sprintf("%d of %d images are not cached", len(failed), len(s.members))}
	if err := r.config.Pins.ObjectStoreFailure(); err != nil {
		parts = append(parts, "the object store cannot be used: "+err.Error())
	}
	if first.loginError != "" {
		parts = append(parts, first.loginError)
	}
	if s.settings.discovered { // The list's name says nothing.
		parts = append(parts, first.status.Reference+": "+first.status.Detail)
	}
	if needed := s.bytesNeeded(); needed > 0 {
		space := r.config.Pins.Space()
		parts = append(parts, space.Shortfall(needed, space.Free()))
	}
	return strings.Join(append(parts, emptyPatterns...), "; ")
}

// isWaiting reports whether some image or pattern has yet to have its attempt.
func (s *selection) isWaiting() bool {
	return s.waiting > 0 || slices.ContainsFunc(s.record.Matches, lists.Match.IsPending)
}

func (s *selection) isWarming() bool {
	if s.isWaiting() {
		return true
	}
	select {
	case <-s.published:
		return false
	default:
		return true
	}
}

// stateOfImages is the list's state, if it waits for nothing more.
func (s *selection) stateOfImages() lists.State {
	neverRead := len(s.members) == 0 && s.record.SourceError != ""
	if neverRead || len(s.record.EmptyPatterns()) > 0 || slices.ContainsFunc(s.members, (*member).hasFailed) {
		return lists.Failed
	}
	return lists.Ready
}

func (m *member) hasFailed() bool { return !m.isWaiting() && !m.image.isWarm() }

func (s *selection) failedImages() (failed []*image) {
	for _, m := range s.members {
		if m.hasFailed() {
			failed = append(failed, m.image)
		}
	}
	return failed
}

// bytesNeeded is the room that the images which do not fit would take. Discovered images have a budget instead.
func (s *selection) bytesNeeded() int64 {
	if s.settings.discovered {
		return 0
	}
	var missing []preflight.Part
	for _, img := range s.failedImages() {
		missing = append(missing, img.outcome.missing...)
	}
	return pinning.Footprint(missing)
}

// checked is the time since which every image has had an attempt.
func (s *selection) checked() time.Time {
	if s.isWarming() {
		return time.Time{}
	}
	if len(s.members) == 0 {
		return s.selected
	}
	oldest := time.Now()
	for _, m := range s.members {
		if m.image.outcome.ended.Before(oldest) {
			oldest = m.image.outcome.ended
		}
	}
	return oldest
}

func (s *selection) platformNames() (names []string) {
	if len(s.settings.platforms) == 0 {
		return []string{"all"}
	}
	for _, platform := range s.settings.platforms {
		names = append(names, platform.String())
	}
	return names
}
