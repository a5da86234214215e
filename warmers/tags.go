package warmers

import (
	"cmp"
	"context"
	"time"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/reconcile"
	"github.com/larder/larder/warmers/internal/replica"
)

const sightTimeout = 5 * time.Second

func (w *Warmer) openMoves() (err error) {
	if w.Moves == nil {
		w.ownsMoves = true
		w.Moves, err = moves.Open(moves.Config{Store: w.Store, Log: w.Log})
	}
	return err
}

func (w *Warmer) closeMoves() {
	if w.ownsMoves {
		w.Moves.Close()
	}
}

// TagHistory adds up what all replicas have seen of a tag or, if that is empty, of a repository's tags.
// With the zero reference it gives all the tags that have moved.
func (w *Warmer) TagHistory(ctx context.Context, of oci.Reference) []moves.Tag {
	return w.Moves.Report(append(w.Moves.Records(of), w.replicas.TagHistories(ctx, of)...))
}

// HeldMoves gives the tags whose last move is being held back.
func (w *Warmer) HeldMoves() []moves.Tag { return w.Moves.Report(w.Moves.Held()) }

// LastMove returns nil unless the tag has been seen to move.
func (w *Warmer) LastMove(tag storage.TagName) *moves.Move { return w.Moves.LastMove(tag) }

// AcceptMove has every replica follow a tag's held move now. If ref has a digest, the move must be to that one.
// The upstream is asked first, so that a digest that it has withdrawn or replaced is not accepted.
func (w *Warmer) AcceptMove(ctx context.Context, ref oci.Reference) error {
	tag := oci.Reference{Repo: ref.Repo, Tag: ref.Tag}
	if move := w.LastMove(storage.TagName{Repo: ref.Repo, Tag: ref.Tag}); move != nil && move.Held {
		ref.Digest = cmp.Or(ref.Digest, move.To)
		w.sight(ctx, tag)
	}
	if err := w.Moves.Accept(ctx, ref); err != nil {
		return err
	}
	w.refreshTag(ctx, tag)
	return nil
}

// sight adds the upstream's present answer to a tag's history. If there is none in time, the last one stands.
func (w *Warmer) sight(ctx context.Context, tag oci.Reference) {
	ctx, cancel := context.WithTimeout(ctx, sightTimeout)
	defer cancel()
	_, _ = w.Mirror.As(nil).Confirmed().Manifest(ctx, tag)
}

// Notify has the upstreams asked about some tags, and about the patterns that they match, in the background.
// A reference with no tag stands for the patterns of its repository.
func (w *Warmer) Notify(tags []oci.Reference) error { return w.notified.Add(tags) }

// refreshTag has every replica ask the upstream about a tag, for its clients and for its lists.
func (w *Warmer) refreshTag(ctx context.Context, tag oci.Reference) {
	if w.Fleet != nil {
		w.Fleet.ForgetTag(ctx, tag.Repo, tag.Tag)
	}
	request := replica.TagRequest{Tag: tag, ID: reconcile.NewRequestID()}
	w.refreshTagHere(ctx, request)
	w.replicas.RefreshTag(ctx, request)
}

func (w *Warmer) refreshTagHere(ctx context.Context, request replica.TagRequest) {
	tag := request.Tag
	repo, err := w.Mirror.Repo(tag.Repo)
	if err != nil {
		return // Nothing of it is served.
	}
	repo.ExpireTag(ctx, tag.Tag)
	w.reconciler.RefreshTag(tag, request.ID)
	w.expander.RefreshMatching(tag)
}
