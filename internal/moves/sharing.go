package moves

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

// Replicas share the histories of delayed tags through a table in Redis. Each has them all on disk,
// and gives Redis what it lacks. Histories merge in any order, so no replica has to lead.
const (
	shareEvery = time.Second
	// maxOffers bounds how often a write starts again because another replica's came first.
	maxOffers = 10
)

var errContended = oci.Errorf(oci.Overloaded, "other replicas keep changing the tag's history")

// row is the body of a tag's row.
type row struct {
	Record
	// Revision rises with each write, and makes the row's stamp.
	Revision int64 `json:"revision"`
}

func (r row) stamp() string {
	if r.Revision == 0 {
		return ""
	}
	return fmt.Sprintf("%019d", r.Revision)
}

func (t *Tracker) isShared(name storage.TagName) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.config.Redis == nil || t.rows[name] != ""
}

func (t *Tracker) shareBothViews(ctx context.Context, repo oci.Repo, tag string) error {
	for _, name := range bothViews(repo, tag) {
		if t.config.Redis == nil || !t.Delays(name) {
			continue
		}
		if err := t.share(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// bothViews names a tag as anyone sees it, and as clients with credentials do.
func bothViews(repo oci.Repo, tag string) []storage.TagName {
	return []storage.TagName{{Repo: repo, Tag: tag}, {Repo: repo, Tag: tag, Private: true}}
}

// share leaves Redis and this replica with the same history of a tag.
func (t *Tracker) share(ctx context.Context, name storage.TagName) error {
	table := t.config.Redis.Table(documentKind)
	for range maxOffers {
		theirs, err := readRow(ctx, table, keyOf(name))
		if err != nil {
			return err
		}
		t.Merge(name, theirs.Versions)
		own := row{Record: Record{Tag: name, Versions: t.History(name)}, Revision: theirs.Revision}

		agreed := own.Versions.equal(theirs.Versions)
		if !agreed {
			// A revision from the clock is new even to a Redis that has lost its data.
			own.Revision = max(theirs.Revision+1, time.Now().UnixNano())
			agreed, err = table.Offer(ctx, keyOf(name), theirs.stamp(), own.stamp(), encode(own))
		}
		if err != nil {
			return err
		}
		if agreed {
			t.noteShared(own)
			return nil
		}
	}
	return errContended
}

// readRow returns the zero row if there is none.
func readRow(ctx context.Context, table shared.Table, key string) (r row, err error) {
	body, err := table.Body(ctx, key)
	if err != nil || len(body) == 0 {
		return r, err
	}
	if err := json.Unmarshal(body, &r); err != nil {
		return r, fmt.Errorf("the history of %s in Redis cannot be read: %w", key, err)
	}
	return r, nil
}

func (t *Tracker) noteShared(r row) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(r.Versions) > 0 && t.peek(r.Tag).equal(r.Versions) {
		t.rows[r.Tag] = r.stamp()
	}
}

func (t *Tracker) keepSharing(ctx context.Context) {
	table := t.config.Redis.Table(documentKind)
	var exchanged shared.TableState
	for wait := time.Duration(0); pause.For(ctx, wait); wait = shareEvery {
		state, err := table.State(ctx)
		if err != nil || state == exchanged && t.allShared() {
			continue // Redis logs its own failures.
		}
		if t.exchange(ctx, table) == nil {
			exchanged = state
		}
	}
}

func (t *Tracker) allShared() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.rows) == len(t.delayed)
}

func (t *Tracker) exchange(ctx context.Context, table shared.Table) error {
	stamps, err := table.Stamps(ctx)
	if err != nil {
		return err
	}
	for _, name := range t.differingFrom(stamps) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		err = errors.Join(err, t.share(ctx, name))
	}
	return err
}

// differingFrom lists the delayed tags that only Redis or only this replica has, or that they have differently.
func (t *Tracker) differingFrom(stamps map[string]string) (names []storage.TagName) {
	t.mu.Lock()
	own := slices.Collect(maps.Keys(t.delayed))
	rows := maps.Clone(t.rows)
	t.mu.Unlock()

	for _, name := range own {
		key := keyOf(name)
		if stamps[key] == "" || stamps[key] != rows[name] {
			names = append(names, name)
		}
		delete(stamps, key)
	}
	for key := range stamps {
		if name := nameOf(key); t.Delays(name) {
			names = append(names, name)
		}
	}
	return names
}
