package replica

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/storage/shared"
)

const (
	// purgesTable names both the table in Redis and the documents on disk.
	purgesTable  = "purges"
	purgeLife    = 7 * 24 * time.Hour
	purgeTimeout = time.Minute
)

// purge is named by its stamp, which is the time when it was asked for.
type purge struct {
	Stamp string        `json:"stamp"`
	Image oci.Reference `json:"image"`
}

type purgeReply struct {
	Found bool  `json:"found"`
	Freed int64 `json:"freed"`
}

var purgeCall = peers.Call[purge, purgeReply]("purge")

// purgeLog carries out each purge once on this replica. A purge goes straight
// to the live replicas, and into a table for those that are away.
type purgeLog struct {
	fleet     *peers.Fleet
	table     shared.Table
	log       *slog.Logger
	purgeHere func(context.Context, oci.Reference) (int64, error)
	// exchanged is the state of the table at the start of the last complete exchange. Only keepUp uses it.
	exchanged shared.TableState

	mu   sync.Mutex
	done map[string][]byte // by stamp
}

func openPurgeLog(fleet *peers.Fleet, log *slog.Logger) (*purgeLog, error) {
	done, err := fleet.Store.Documents(purgesTable)
	return &purgeLog{fleet: fleet, table: fleet.Redis.Table(purgesTable), log: log, done: done}, err
}

func (l *purgeLog) answerWith(purgeHere func(context.Context, oci.Reference) (int64, error)) {
	l.purgeHere = purgeHere
	peers.Answer(l.fleet, purgeCall, l.purgeOnce)
}

// spread tells the others of a purge that this replica has done.
func (l *purgeLog) spread(ctx context.Context, image oci.Reference) (freed int64, found bool) {
	p := purge{Stamp: peers.Stamp(time.Now()), Image: image}
	if _, err := l.record(p); err != nil {
		l.log.Error("a purge could not be saved", "cause", err)
	}
	l.fleet.Discover(ctx)
	for _, reply := range purgeCall.AskAll(ctx, l.fleet, purgeTimeout, p) {
		freed += reply.Freed
		found = found || reply.Found
	}
	if err := l.exchange(ctx); err != nil {
		l.log.Warn("a purge has not reached Redis, so a replica that is away may miss it", "cause", err)
	}
	return freed, found
}

func (l *purgeLog) record(p purge) (isNew bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.done[p.Stamp] != nil {
		return false, nil
	}
	content, _ := json.Marshal(p) // Strings always encode.
	l.done[p.Stamp] = content
	return true, l.fleet.Store.SaveDocument(purgesTable, p.Stamp, content)
}

func (l *purgeLog) purgeOnce(ctx context.Context, p purge) (purgeReply, error) {
	isNew, err := l.record(p)
	if !isNew || err != nil {
		return purgeReply{}, err
	}
	freed, err := l.purgeHere(ctx, p.Image)
	if oci.KindOf(err) == oci.NotFound {
		return purgeReply{}, nil
	}
	return purgeReply{Found: true, Freed: freed}, err
}

// keepUp makes an exchange if the table has changed. After a failure the next call tries again.
func (l *purgeLog) keepUp(ctx context.Context) {
	state, err := l.table.State(ctx)
	if err == nil && state != l.exchanged && l.exchange(ctx) == nil {
		l.exchanged = state
	}
}

// exchange leaves Redis and this replica knowing the same purges.
func (l *purgeLog) exchange(ctx context.Context) error {
	stamps, err := l.table.Stamps(ctx)
	if err != nil {
		return err
	}
	l.mu.Lock()
	done := maps.Clone(l.done)
	maps.DeleteFunc(l.done, func(stamp string, _ []byte) bool { return expired(stamp) })
	l.mu.Unlock()

	var errs []error
	for stamp, content := range done {
		if expired(stamp) {
			errs = append(errs, l.fleet.Store.SaveDocument(purgesTable, stamp, nil))
		} else if stamps[stamp] == "" {
			_, err := l.table.Offer(ctx, stamp, shared.AnyStamp, stamp, content)
			errs = append(errs, err)
		}
	}
	for stamp := range stamps {
		if expired(stamp) {
			l.table.Drop(ctx, stamp, stamp)
		} else if done[stamp] == nil {
			errs = append(errs, l.purgeFromTable(ctx, stamp))
		}
	}
	return errors.Join(errs...)
}

func (l *purgeLog) purgeFromTable(ctx context.Context, stamp string) error {
	content, err := l.table.Body(ctx, stamp)
	var p purge
	if json.Unmarshal(content, &p) == nil {
		_, _ = l.purgeOnce(ctx, p) // It is refused if a list has pinned the image since.
	}
	return err
}

func expired(stamp string) bool { return stamp < peers.Stamp(time.Now().Add(-purgeLife)) }
