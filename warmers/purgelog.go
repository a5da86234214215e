package warmers

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"sync"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/storage/shared"
)

// A purge goes straight to the live replicas, and into a table for those that are away.
const (
	purgesTable   = "purges"
	purgeLife     = 7 * 24 * time.Hour
	purgePatience = time.Minute
)

// purge is named by its stamp.
type purge struct {
	Stamp string        `json:"stamp"`
	Image oci.Reference `json:"image"`
}

func expired(stamp string) bool { return stamp < peers.Stamp(time.Now().Add(-purgeLife)) }

type purged struct {
	Found bool  `json:"found"`
	Freed int64 `json:"freed"`
}

var purgeCall = peers.Call[purge, purged]("purge")

// purgeLog has the purges that this replica has done, by stamp.
type purgeLog struct {
	mu   sync.Mutex
	done map[string][]byte
}

func (w *Warmer) loadPurges() (err error) {
	w.purges.done, err = w.Store.Documents(purgesTable)
	return err
}

// notePurge reports whether p is new.
func (w *Warmer) notePurge(p purge) (bool, error) {
	w.purges.mu.Lock()
	defer w.purges.mu.Unlock()
	if w.purges.done[p.Stamp] != nil {
		return false, nil
	}
	w.purges.done[p.Stamp], _ = json.Marshal(p) // Strings always encode.
	return true, w.Store.SaveDocument(purgesTable, p.Stamp, w.purges.done[p.Stamp])
}

func (w *Warmer) purgeElsewhere(ctx context.Context, image oci.Reference) (freed int64, found bool) {
	p := purge{Stamp: peers.Stamp(time.Now()), Image: image}
	if _, err := w.notePurge(p); err != nil {
		w.Log.Error("a purge could not be saved", "cause", err)
	}
	w.Fleet.Discover(ctx)
	for _, theirs := range purgeCall.AskAll(ctx, w.Fleet, purgePatience, p) {
		freed, found = freed+theirs.Freed, found || theirs.Found
	}
	w.catchUpOnPurges()
	return freed, found
}

func (w *Warmer) purgeOnce(ctx context.Context, p purge) (purged, error) {
	if isNew, err := w.notePurge(p); !isNew || err != nil {
		return purged{}, err
	}
	freed, err := w.purgeHere(ctx, p.Image, w.shelves())
	if oci.KindOf(err) == oci.NotFound {
		return purged{}, nil
	}
	return purged{Found: true, Freed: freed}, err
}

// catchUpOnPurges leaves Redis and this replica knowing the same ones, and reports whether it could.
func (w *Warmer) catchUpOnPurges() bool {
	table := w.Fleet.Redis.Table(purgesTable)
	stamps, err := table.Stamps(w.ctx)
	w.purges.mu.Lock()
	done := maps.Clone(w.purges.done)
	maps.DeleteFunc(w.purges.done, func(stamp string, _ []byte) bool { return expired(stamp) })
	w.purges.mu.Unlock()
	for stamp, content := range done {
		if expired(stamp) {
			err = cmp.Or(err, w.Store.SaveDocument(purgesTable, stamp, nil))
		} else if stamps[stamp] == "" && err == nil {
			_, err = table.Offer(w.ctx, stamp, shared.AnyStamp, stamp, content)
		}
	}
	for stamp := range stamps {
		if expired(stamp) {
			table.Drop(w.ctx, stamp, stamp)
		} else if done[stamp] == nil {
			content, readErr := table.Body(w.ctx, stamp)
			if p := (purge{}); json.Unmarshal(content, &p) == nil {
				_, _ = w.purgeOnce(w.ctx, p) // A list may have pinned it since.
			}
			err = cmp.Or(err, readErr)
		}
	}
	return err == nil
}
