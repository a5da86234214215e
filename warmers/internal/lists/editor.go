package lists

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/larder/larder/registry/oci"
)

// maxEditTries bounds how often an edit starts again because another one came first.
const maxEditTries = 100

// ErrConflict is the error for an edit whose precondition does not hold.
var ErrConflict = errors.New("the list is not at the expected revision")

// Precondition accepts the revision that an edit expects, which is 0 for no list. nil accepts any.
type Precondition func(revision int64) bool

// Replicas agree on the edits of the API's lists.
type Replicas interface {
	// CatchUp merges the other replicas' edits into the store.
	CatchUp(ctx context.Context) error
	// LastLoss is when the replicas last found that Redis had lost lists, or zero. Since then
	// some edit may be known only to a replica that is away.
	LastLoss(ctx context.Context) (time.Time, error)
	// Commit saves next, unless the list is no longer at the version current.
	Commit(ctx context.Context, current, next Record) (committed bool, err error)
}

// Editor changes lists. It holds no lock while it waits for the other replicas:
// an edit is worked out from one version, and starts again if another edit came first.
type Editor struct {
	Store    *Store
	Replicas Replicas
}

// Change says what an edit did.
type Change int

// The outcomes of an edit.
const (
	// Unchanged is for an edit that leaves the images and the options as they were.
	Unchanged Change = iota
	Created
	Edited
)

// Put creates or replaces a list, durably. A list that has not changed keeps its revision.
func (e Editor) Put(ctx context.Context, key Key, spec Spec, expect Precondition) (Change, error) {
	if err := spec.Validate(); err != nil {
		return Unchanged, err
	}
	return e.edit(ctx, key, expect, func(latest latest) (Record, error) {
		// A replica that is away may have another content, which this request must override.
		if latest.Exists() && !latest.mayBeOutdated() && SameSpec(latest.Spec, spec) {
			return latest.Record, nil
		}
		return latest.next(key, spec), nil
	})
}

// Delete replaces a list with its tombstone.
func (e Editor) Delete(ctx context.Context, key Key, expect Precondition) error {
	_, err := e.edit(ctx, key, expect, func(latest latest) (Record, error) {
		if !latest.Exists() {
			return Record{}, NotFound(key.Name)
		}
		tombstone := latest.next(key, Spec{Discovered: latest.Discovered})
		tombstone.Deleted = tombstone.Edited
		return tombstone, nil
	})
	return err
}

// Declare makes a source's lists, among those that owned selects, be the wanted ones.
// It returns the error of each list that it could not change.
func (e Editor) Declare(ctx context.Context, source string, owned func(Key) bool, wanted map[Key]Spec) map[Key]error {
	errs := map[Key]error{}
	for key, spec := range wanted {
		if _, err := e.Put(ctx, key, spec, nil); err != nil {
			errs[key] = err
		}
	}
	// Deletions come last, so that an image that moves between lists is never without a pin.
	for _, list := range e.Store.Lists() {
		if _, kept := wanted[list.Key]; kept || list.Source != source || !owned(list.Key) {
			continue
		}
		if err := e.Delete(ctx, list.Key, nil); err != nil {
			errs[list.Key] = err
		}
	}
	return errs
}

// nextVersion works out an edit. It returns the version that it was given if nothing is to change.
type nextVersion func(latest) (Record, error)

func (e Editor) edit(ctx context.Context, key Key, expect Precondition, change nextVersion) (Change, error) {
	for range maxEditTries {
		latest, err := e.latest(ctx, key)
		if err != nil {
			return Unchanged, err
		}
		if err := latest.check(expect); err != nil {
			return Unchanged, err
		}
		next, err := change(latest)
		if err != nil || next.SameVersion(latest.Record) {
			return Unchanged, err
		}
		committed, err := e.commit(ctx, latest.Record, next)
		switch {
		case err != nil:
			return Unchanged, err
		case committed && latest.Exists() && next.Hash() == latest.Hash():
			return Unchanged, nil
		case committed && latest.Exists():
			return Edited, nil
		case committed:
			return Created, nil
		}
	}
	return Unchanged, oci.Errorf(oci.Overloaded, "others keep changing the list, or its copy in Redis cannot be read")
}

func (e Editor) latest(ctx context.Context, key Key) (latest, error) {
	if ctx.Err() != nil {
		return latest{}, oci.Errorf(oci.Overloaded, "the server is shutting down")
	}
	if key.Source != FromAPI {
		return latest{Record: e.Store.Get(key)}, nil
	}
	var lastLoss time.Time
	err := e.Replicas.CatchUp(ctx)
	if err == nil {
		lastLoss, err = e.Replicas.LastLoss(ctx)
	}
	if err != nil {
		return latest{}, fmt.Errorf("lists cannot be changed now: %w", err)
	}
	return latest{Record: e.Store.Get(key), lastLoss: lastLoss}, nil
}

func (e Editor) commit(ctx context.Context, current, next Record) (committed bool, err error) {
	release, err := e.Store.reserve(current, next)
	if err != nil {
		return false, err
	}
	defer release()
	if next.Source == FromAPI {
		return e.Replicas.Commit(ctx, current, next)
	}
	// Each replica reads the other sources for itself.
	return e.Store.Replace(current, next)
}

// latest is the last version of a list that the live replicas know of.
type latest struct {
	Record
	lastLoss time.Time
}

func (l latest) mayBeOutdated() bool { return l.lastLoss.After(l.Edited) }

func (l latest) check(expect Precondition) error {
	var revision int64
	if l.Exists() {
		revision = l.Revision
	}
	if expect != nil && !expect(revision) {
		return fmt.Errorf("%w: it is at %d", ErrConflict, revision)
	}
	return nil
}

// next starts the following version. Its time is the later one even if this machine's clock is behind.
func (l latest) next(key Key, spec Spec) Record {
	next := Record{Key: key, Spec: spec, Revision: l.Revision + 1}
	if !l.lastLoss.IsZero() {
		next.Revision = unusedRevision(l.Revision)
	}
	next.Edited = time.Now().Round(0) // Only the wall clock is stored, so only that may be compared.
	if !next.Edited.After(l.Edited) {
		next.Edited = l.Edited.Add(time.Nanosecond)
	}
	return next
}
