package replica

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/internal/lists"
)

const (
	listsTable = "lists"
	// exchangeEvery bounds how long an expired tombstone stays in Redis while nothing changes.
	exchangeEvery = time.Hour

	epochKind = "redis"
	epochName = "epoch"
)

// listTable shares the API's lists through a table in Redis. Every replica has them
// all on disk, and gives Redis whatever it lacks.
type listTable struct {
	redis *shared.Redis
	table shared.Table
	disk  *storage.Store
	store *lists.Store
	log   *slog.Logger

	mu sync.Mutex
	// epoch is the last one of Redis that this replica has seen, in this run or an earlier one.
	epoch string
	// exchanged is the state of the table at the start of the last complete exchange.
	exchanged   shared.TableState
	exchangedAt time.Time
}

func openListTable(redis *shared.Redis, disk *storage.Store, store *lists.Store, log *slog.Logger) (*listTable, error) {
	saved, err := disk.Documents(epochKind)
	t := &listTable{redis: redis, table: redis.Table(listsTable), disk: disk, store: store, log: log}
	t.epoch = string(saved[epochName])
	return t, err
}

// stampOf spells a version so that stamps order as revisions do. It is empty for no list.
func stampOf(record lists.Record) string {
	if record.Revision == 0 {
		return ""
	}
	return fmt.Sprintf("%019d %s", record.Revision, peers.Stamp(record.Edited))
}

// commit writes next to Redis, if that still has the version current, and then to disk.
func (t *listTable) commit(ctx context.Context, current, next lists.Record) (committed bool, err error) {
	committed, err = t.table.Offer(ctx, next.Name, stampOf(current), stampOf(next), next.Encode())
	if !committed || err != nil {
		return false, err
	}
	if _, err := t.store.Merge(next, time.Time{}); err != nil {
		return true, fmt.Errorf("the edit took effect on the other replicas, but this one could not save it: %w", err)
	}
	return true, nil
}

// keepUp is catchUp for work that nobody waits for. Redis logs its own failures.
func (t *listTable) keepUp(ctx context.Context) {
	if err := t.catchUp(ctx); err != nil && t.redis.Up() && ctx.Err() == nil && !t.disk.ReadOnly() {
		t.log.Warn("the lists could not be brought into step with the other replicas", "cause", err)
	}
}

// catchUp leaves Redis and this replica with the later version of each list.
// Calls may overlap, since each step either changes nothing or is conditional.
func (t *listTable) catchUp(ctx context.Context) error {
	state, err := t.table.State(ctx)
	if err != nil || t.isExchanged(state) {
		return err
	}
	if err := t.noteEpoch(ctx, state.Epoch); err != nil {
		return err
	}
	if err := t.exchange(ctx); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.exchanged = state
	t.exchangedAt = time.Now()
	return nil
}

func (t *listTable) isExchanged(state shared.TableState) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return state == t.exchanged && time.Since(t.exchangedAt) < exchangeEvery
}

func (t *listTable) hasExchanged() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.exchangedAt.IsZero()
}

// noteEpoch notices that Redis has been emptied, even if this replica has no list to restore.
func (t *listTable) noteEpoch(ctx context.Context, epoch string) error {
	t.mu.Lock()
	last := t.epoch
	t.mu.Unlock()
	if last == epoch {
		return nil
	}
	if last != "" {
		if err := t.table.NoteLoss(ctx); err != nil {
			return err
		}
	}
	if err := t.disk.SaveDocument(epochKind, epochName, []byte(epoch)); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.epoch = epoch
	return nil
}

func (t *listTable) exchange(ctx context.Context) error {
	// These are read first. An edit reaches Redis before the disk, so Redis then lacks one only if it has lost it.
	own := map[string]lists.Record{}
	for _, record := range t.store.Records() {
		if record.Source == lists.FromAPI {
			own[record.Name] = record
		}
	}
	stamps, err := t.table.Stamps(ctx)
	if err != nil {
		return err
	}

	var errs []error
	for name, record := range own {
		if stamps[name] == "" && !record.Expired() {
			errs = append(errs, t.restore(ctx, record, ""))
		}
	}
	// An earlier release saves a list without the fields that it does not know, so each is read once after a start.
	isFirst := !t.hasExchanged()
	for name, stamp := range stamps {
		if isFirst || stamp != stampOf(own[name]) || own[name].Expired() {
			errs = append(errs, t.mergeRow(ctx, own[name], name, stamp))
		}
	}
	return errors.Join(errs...)
}

// mergeRow settles a difference between a row and this replica's version of that list, which is own.
func (t *listTable) mergeRow(ctx context.Context, own lists.Record, name, stamp string) error {
	content, err := t.table.Body(ctx, name)
	if err != nil || len(content) == 0 { // It may have gone since it was listed.
		return err
	}
	theirs, usable := decodeRow(name, content)
	if !usable {
		t.log.Error("a list in Redis cannot be read, and is skipped", "list", name)
		return nil
	}
	if theirs.Expired() && !own.Exists() {
		t.table.Drop(ctx, name, stamp)
		return nil
	}

	state, err := t.table.State(ctx)
	if err != nil {
		return err
	}
	winner, err := t.store.Merge(theirs, state.LastLoss)
	if err != nil {
		return err
	}
	ownWins := winner.Edited.Equal(own.Edited) && !winner.SameVersion(theirs)
	if own.Exists() && theirs.Exists() && (ownWins || theirs.Alone) && !lists.SameSpec(own.Spec, theirs.Spec) {
		t.log.Warn("replicas that were cut off from each other had different versions of a list; the later edit is kept",
			"list", name, "revision", winner.Revision)
	}
	renumbered := winner.Edited.Equal(theirs.Edited) && winner.Revision != theirs.Revision
	if ownWins || renumbered {
		return t.restore(ctx, winner, stampOf(theirs))
	}
	return nil
}

func decodeRow(name string, content []byte) (record lists.Record, usable bool) {
	err := json.Unmarshal(content, &record)
	return record, err == nil && record.Key == lists.Key{Source: lists.FromAPI, Name: name} && record.Validate() == nil
}

// restore gives Redis a version that it lacks. If the row has changed, the next exchange sees to it.
func (t *listTable) restore(ctx context.Context, record lists.Record, expected string) error {
	// A list from a server that ran alone has never been in Redis.
	if !record.Alone {
		if err := t.table.NoteLoss(ctx); err != nil {
			return err
		}
	}
	_, err := t.table.Offer(ctx, record.Name, expected, stampOf(record), record.Encode())
	return err
}
