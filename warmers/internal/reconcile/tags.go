package reconcile

import (
	"slices"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/lists"
)

// tag names the image's tag as its last outcome saw it. It is zero for an image that is named by its digest.
func (img *image) tag() storage.TagName {
	if img.ref.Digest != "" {
		return storage.TagName{}
	}
	return storage.TagName{Repo: img.ref.Repo, Tag: img.ref.Tag, Private: img.outcome.status.Private}
}

// NoteChange tells of a listed tag that has moved, and has a list follow a move that was held back.
func (r *Reconciler) NoteChange(change moves.Change) {
	reference := oci.Reference{Repo: change.Tag.Repo, Tag: change.Tag.Tag}.String()
	move := r.config.Moves.LastMove(change.Tag)
	r.mu.Lock()
	defer r.mu.Unlock()

	var names []string
	for _, img := range r.images[reference] {
		if move == nil || img.tag() != change.Tag {
			continue
		}
		for list := range img.members {
			names = append(names, lists.FullName(list))
		}
		delayEnded := r.config.Moves.Delays(change.Tag) && !move.Held
		if delayEnded && img.attempt == nil && img.outcome.status.Digest != move.To {
			img.tagMoved = true
			r.wake(img)
		}
	}
	if len(names) == 0 {
		return
	}
	r.changes++
	if change.Moved {
		r.tagMoves++
		slices.Sort(names)
		r.config.Log.Info("a listed tag has moved",
			"reference", reference, "lists", names, "from", move.From, "to", move.To, "held", move.Held)
	}
}

// TagMoves counts the times that a listed tag has been seen to move.
func (r *Reconciler) TagMoves() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.tagMoves
}

// RefreshTag has a tag checked again for all the lists that name it. They are warming until then.
func (r *Reconciler) RefreshTag(tag oci.Reference, requestID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, img := range r.images[tag.String()] {
		r.changes++
		for _, m := range img.members {
			r.checkFor(m, requestID)
		}
	}
}
