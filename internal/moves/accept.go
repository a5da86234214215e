package moves

import (
	"context"
	"errors"
	"fmt"

	"github.com/larder/larder/registry/oci"
)

// ErrNothingToAccept is wrapped by the error for a tag that has no such move waiting.
var ErrNothingToAccept = errors.New("there is no such move to accept")

// Accept follows a tag's held move now, durably. If ref has a digest, the move must be to that one.
func (t *Tracker) Accept(ctx context.Context, ref oci.Reference) error {
	if err := t.shareBothViews(ctx, ref.Repo, ref.Tag); err != nil {
		return fmt.Errorf("nothing was accepted, since the other replicas cannot be notified: %w", err)
	}
	var accepted bool
	refusal := fmt.Errorf("%w: %s:%s has no delayed move", ErrNothingToAccept, ref.Repo, ref.Tag)
	for _, name := range bothViews(ref.Repo, ref.Tag) {
		t.update(name, func(h History) History {
			latest := h.latest().Digest
			switch {
			case !h.isHeld() || !t.Delays(name):
				return h
			case ref.Digest != "" && ref.Digest != latest:
				refusal = fmt.Errorf("%w: %s:%s was last seen at %s", ErrNothingToAccept, ref.Repo, ref.Tag, latest)
				return h
			}
			accepted = true
			return h.follow(wallClock())
		})
	}
	if !accepted {
		return refusal
	}
	t.config.Log.Info("a tag's move was accepted", "reference", ref)
	return errors.Join(t.save(), t.shareBothViews(ctx, ref.Repo, ref.Tag))
}
