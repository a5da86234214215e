package warmers

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/preflight"
)

// shelves reports whether an object store is there to take pinned content.
func (w *Warmer) shelves() bool { return w.Fleet != nil && w.Fleet.Bucket.Err() == nil }

// fetchAndShelve passes a blob through the local disk into the object store. One
// that is there already is fetched only into room that is unused.
func (a *attempt) fetchAndShelve(repo mirror.Repo, part preflight.Part, fetch func() error) error {
	w := a.warmer
	if _, local := w.Store.Peek(part.Digest); !local {
		usage := w.Store.Usage()
		size, shelved := repo.InObjectStore(a.ctx, part.Digest)
		if shelved = shelved && size == part.Size; shelved && usage.Unused() < storage.Footprint(size) {
			return nil
		}
		// Until it is uploaded it cannot be evicted, so only so many are on their way at once.
		weight := min(storage.Footprint(part.Size), usage.Limit/2)
		if err := w.space.shelving.Acquire(a.ctx, weight); err != nil {
			return err
		}
		defer w.space.shelving.Release(weight)
		if shelved && w.Store.Usage().Unused() < storage.Footprint(size) {
			return nil
		}
	}
	if err := fetch(); err != nil {
		return err
	}
	_ = w.Fleet.Upload(a.ctx, a.ref.Repo, part.Digest, storage.AsBlob) // If that fails, the pin keeps it here.
	return nil
}

// shelvePins tells the object store what to spare, and a replica with an empty disk what the tags are.
func (l *list) shelvePins(ctx context.Context) {
	if !l.warmer.shelves() {
		return
	}
	bucket := l.warmer.Fleet.Bucket
	all, err := bucket.Pins(ctx)
	if err != nil {
		return
	}
	saved, written := all.Of(l.id())
	if l.Source == FromAPI && saved.Edited.After(l.Edited) {
		return // This replica has yet to hear of an edit.
	}
	old, pins := saved.Pins, l.pins()
	for _, image := range l.Images {
		if _, own := pins[image.Reference]; !own && old[image.Reference].Root != "" {
			pins[image.Reference] = old[image.Reference] // This replica may not have caught up.
		}
	}
	same := func(a, b storage.Pin) bool {
		return a.Root == b.Root && slices.Equal(a.Digests, b.Digests) && slices.Equal(a.Tags, b.Tags)
	}
	if !maps.EqualFunc(old, pins, same) || len(pins) > 0 && (time.Since(written) > shared.PinLife/30 || l.Edited.After(saved.Edited)) {
		_ = bucket.SavePins(ctx, l.id(), shared.SavedPins{Edited: l.Edited, Pins: pins}) // The next pass tries again.
	}
}

func (w *Warmer) unshelvePins(key Key) {
	if w.Fleet != nil && w.Fleet.Bucket != nil {
		if err := w.Fleet.Bucket.SavePins(w.ctx, key.id(), shared.SavedPins{}); err != nil {
			w.Log.Warn("a deleted list's pins stay in the object store until they lapse", "list", key.Name, "cause", err)
		}
	}
}

// readShelved opens a pinned blob that has left the local disk.
func (w *Warmer) readShelved(ctx context.Context, repo oci.Repo, d oci.Digest) (io.ReadCloser, int64, error) {
	size, err := w.Mirror.Inventory().StatBlob(ctx, repo, d)
	if err != nil {
		return nil, 0, fmt.Errorf("%s has been lost: %s", d, err.Error())
	}
	body, err := w.Mirror.Inventory().ReadBlob(ctx, repo, d)
	return body, size, err
}
