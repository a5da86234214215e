package warmers

import (
	"context"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/internal/files"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/reconcile"
)

// Put creates or replaces a list, durably, and starts warming the images that it adds.
// A list that has not changed keeps its revision, and is refreshed.
func (w *Warmer) Put(key Key, spec Spec, expect Precondition) (status Status, created bool, err error) {
	if _, err := w.Upstreams.Logins(spec.Credentials); err != nil {
		return Status{}, false, err
	}
	change, err := w.editor.Put(w.ctx, lists.Key(key), lists.Spec(spec), lists.Precondition(expect))
	if err != nil {
		return Status{}, false, err
	}
	if change == lists.Unchanged {
		_ = w.Refresh(key) // It fails only if the list has been deleted since.
	}
	current, err := w.reconciler.Status(lists.Key(key))
	if err != nil {
		// The edit was made, and another has deleted the list since.
		current = lists.Status{Key: lists.Key(key), State: lists.Failed, Detail: "the list has been deleted"}
	}
	return publicStatus(current), change == lists.Created, nil
}

// Delete removes a list. That of the API has its pins released at once.
func (w *Warmer) Delete(key Key, expect Precondition) error {
	if err := w.editor.Delete(w.ctx, lists.Key(key), lists.Precondition(expect)); err != nil {
		return err
	}
	// A purge that follows must not find the pins in the object store.
	select {
	case <-w.publisher.Now(lists.Key(key)):
	case <-w.ctx.Done():
	}
	return nil
}

// Declare makes the lists of a source, among those that owned selects, be the wanted ones. It leaves
// alone a list that has not changed, and returns the error of each that it could not change.
func (w *Warmer) Declare(source string, owned func(Key) bool, wanted map[Key]Spec) map[Key]error {
	specs := map[lists.Key]lists.Spec{}
	for key, spec := range wanted {
		specs[lists.Key(key)] = lists.Spec(spec)
	}
	isOwned := func(key lists.Key) bool { return owned(Key(key)) }
	failures := map[Key]error{}
	for key, err := range w.editor.Declare(w.ctx, source, isOwned, specs) {
		failures[Key(key)] = err
	}
	return failures
}

// HasSpec reports whether a list is at that revision, and is what spec declares.
func (w *Warmer) HasSpec(key Key, revision int64, spec Spec) bool {
	list := w.lists.Get(lists.Key(key))
	return list.Exists() && list.Revision == revision && lists.SameSpec(list.Spec, lists.Spec(spec))
}

// Find returns the list that fits a key, whose source and namespace may be left
// empty. The API's list comes first. If several others fit, that is an error.
func (w *Warmer) Find(partial Key) (Key, error) {
	_ = w.replicas.CatchUp(w.ctx) // Without Redis, this replica's own lists are the answer.
	key, err := w.lists.Find(lists.Key(partial))
	return Key(key), err
}

// Refresh checks all of a list's images and patterns again. The list is warming until that is done.
func (w *Warmer) Refresh(key Key) error {
	w.expander.Refresh(lists.Key(key))
	request := reconcile.NewRequestID()
	if err := w.reconciler.Refresh(lists.Key(key), request); err != nil {
		return err
	}
	w.replicas.Refresh(w.ctx, lists.Key(key), request)
	return nil
}

// Status reports on a list as soon as it is not warming, or wait has passed.
func (w *Warmer) Status(ctx context.Context, key Key, wait time.Duration) (Status, error) {
	status, err := w.reconciler.Await(ctx, lists.Key(key), wait)
	if err != nil {
		return Status{}, err
	}
	return publicStatus(status), nil
}

// Statuses reports on every list.
func (w *Warmer) Statuses() []Status {
	_ = w.replicas.CatchUp(w.ctx) // As in Find.
	return publicStatuses(w.reconciler.CurrentStatuses(w.ctx))
}

// LastStatuses is Statuses from memory.
func (w *Warmer) LastStatuses() []Status { return publicStatuses(w.reconciler.Statuses()) }

// SkippedFiles are the files in watched folders that gave no list.
func (w *Warmer) SkippedFiles() []files.Skipped { return w.watcher.Skipped() }

// StatusVersion changes whenever LastStatuses may answer differently, other than in the progress of a download.
func (w *Warmer) StatusVersion() string { return w.reconciler.Version() + " " + w.replicas.Version() }

// DefaultPlatforms apply to lists that name none: the configured ones and the nodes'. Empty means all.
func (w *Warmer) DefaultPlatforms() []oci.Platform { return w.reconciler.DefaultPlatforms() }

// SetNodePlatforms warms the lists that name no platforms for these too.
func (w *Warmer) SetNodePlatforms(platforms []oci.Platform) { w.reconciler.SetNodePlatforms(platforms) }
