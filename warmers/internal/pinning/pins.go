// Package pinning decides what the warm lists pin and for how long, and whether there is room for more.
package pinning

import (
	"context"
	"crypto/rand"
	"strings"
	"sync/atomic"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/internal/lists"
)

const (
	probeTimeout = 2 * time.Second
	// saveEvery lets the images of a long list share writes, each of which costs more as the records grow.
	saveEvery = 50 * time.Millisecond
)

// Config holds the dependencies and settings of [Pins].
type Config struct {
	Store *storage.Store
	// ObjectStore is nil if there is none.
	ObjectStore *shared.ObjectStore
	// Grace is how long an image stays pinned after an edit has dropped it.
	Grace time.Duration
	// Budget is the bytes that discovered images may pin.
	Budget int64
	// DiscoveredLife is how long a discovered image stays pinned after its last use.
	DiscoveredLife time.Duration
}

// Pins manages the pins of all lists.
type Pins struct {
	config  Config
	store   *storage.Store
	budget  *budget
	space   *Space
	changes atomic.Int64
}

// New takes over the stored pins. It releases those that none of the given lists
// declares, which finishes an edit or an import that a crash interrupted.
func New(config Config, declared []lists.Record) *Pins {
	p := &Pins{config: config, store: config.Store, space: newSpace(config.Store)}
	holders := map[holder]bool{}
	for _, list := range declared {
		for _, image := range list.AllImages() {
			holders[holderOf(list.Key, image.Reference)] = true
		}
	}
	for _, why := range []reason{complete, arriving, importing} {
		for _, name := range p.names(why, "") {
			if !holders[name.holder] {
				p.release(name)
			}
		}
	}
	p.budget = p.loadBudget()
	return p
}

// Space tells whether images fit.
func (p *Pins) Space() *Space { return p.space }

// ObjectStoreUp reports whether an object store is there to take pinned content.
func (p *Pins) ObjectStoreUp() bool { return p.config.ObjectStore.Err() == nil }

// ObjectStoreChanges counts the times that the object store has gone down or come up.
func (p *Pins) ObjectStoreChanges() int64 { return p.config.ObjectStore.Changes() }

// ObjectStoreFailure is nil if the object store is up, or there is none.
func (p *Pins) ObjectStoreFailure() error {
	if p.config.ObjectStore == nil {
		return nil
	}
	return p.config.ObjectStore.Err()
}

// ProbeObjectStore finds out now whether the object store has gone.
func (p *Pins) ProbeObjectStore(ctx context.Context) {
	if p.ObjectStoreUp() {
		_ = p.config.ObjectStore.Probe(ctx, probeTimeout) // It notes and logs a failure.
	}
}

// Changes rises whenever a complete image may have stopped being so: a file is lost, a pin is evicted,
// a tag moves, the object store goes or lacks something, or content that is believed to be there leaves the disk.
func (p *Pins) Changes() int64 {
	usage := p.store.Usage()
	count := p.changes.Load() + usage.Damaged + usage.Yields
	if p.config.ObjectStore != nil {
		count += p.config.ObjectStore.Changes() + p.config.ObjectStore.Misses() + usage.Evictions
	}
	return count
}

// NoteChange counts a change that the store does not: content that was removed on purpose, or a tag that may have moved.
func (p *Pins) NoteChange() { p.changes.Add(1) }

// Of returns the pin on the complete version of a list's image, or the zero Pin.
func (p *Pins) Of(list lists.Key, reference string) storage.Pin {
	return p.get(holderOf(list, reference).pin(complete))
}

// OfList returns the pins on the complete versions of a list's images.
func (p *Pins) OfList(list lists.Record) shared.ListPins {
	pins := shared.ListPins{}
	for _, image := range list.AllImages() {
		if pin := p.Of(list.Key, image.Reference); pin.Root != "" {
			pins[image.Reference] = pin
		}
	}
	return pins
}

// Digests returns all that is pinned as part of a complete image.
func (p *Pins) Digests() map[oci.Digest]bool {
	digests := map[oci.Digest]bool{}
	for _, name := range p.names(complete, "") {
		for _, d := range p.get(name).Digests {
			digests[d] = true
		}
	}
	return digests
}

// UnpinList removes every pin of a list, also those in their grace period.
func (p *Pins) UnpinList(list lists.Key) {
	for _, name := range p.names(complete, holderOf(list, "")) {
		p.unpin(name)
	}
	p.NoteChange()
}

// UnpinExpiring removes those of the expiring pins that selects returns true for.
func (p *Pins) UnpinExpiring(selects func(reference string, pin storage.Pin) bool) {
	for _, name := range p.names(complete, "") {
		if pin := p.get(name); expires(pin) && selects(name.holder.reference(), pin) {
			p.unpin(name)
		}
	}
}

// PinForImport keeps content until unpin is called, or the server restarts.
func (p *Pins) PinForImport(d oci.Digest) (unpin func()) {
	name := holder(rand.Text()).pin(importing)
	p.set(name, storage.Pin{Digests: []oci.Digest{d}})
	return func() { p.unpin(name) }
}

// Save makes the pins durable. A read-only store has nothing to save them to.
func (p *Pins) Save() error {
	if p.store.ReadOnly() {
		return nil
	}
	nextSave := time.Now().Truncate(saveEvery).Add(saveEvery)
	time.Sleep(time.Until(nextSave))
	return p.store.Sync()
}

// release starts the grace period of a complete image, and removes any other pin.
func (p *Pins) release(name pinName) {
	pin := p.get(name)
	switch {
	case name.reason != complete:
		p.unpin(name)
	case pin.Root == "" || expires(pin):
		// It is gone, or will go by itself.
	case p.config.Grace <= 0:
		p.unpin(name)
	default:
		pin.Until = time.Now().Add(p.config.Grace)
		p.set(name, pin)
	}
}

func expires(pin storage.Pin) bool { return !pin.Until.IsZero() }

func (p *Pins) get(name pinName) storage.Pin      { return p.store.Pin(name.String()) }
func (p *Pins) set(name pinName, pin storage.Pin) { p.store.SetPin(name.String(), pin) }
func (p *Pins) unpin(name pinName)                { p.store.Unpin(name.String()) }

// names lists the pins with that reason whose holders start with prefix.
func (p *Pins) names(why reason, prefix holder) (names []pinName) {
	for _, name := range p.store.PinNames(prefix.pin(why).String()) {
		names = append(names, holder(strings.TrimPrefix(name, string(why))).pin(why))
	}
	return names
}
