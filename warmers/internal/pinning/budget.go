package pinning

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/preflight"
)

// budget counts what discovered images pin, each digest once. An image that no
// workload names any more is retired: it stays charged, and is the first to be evicted.
type budget struct {
	unpin func(pinName)

	mu      sync.Mutex
	charges map[holder][]preflight.Part
	users   map[oci.Digest]int
	sizes   map[oci.Digest]int64
	spent   int64
	retired *simplelru.LRU[holder, struct{}]
}

// loadBudget counts the stored pins as retired, until their images are checked again.
func (p *Pins) loadBudget() *budget {
	b := &budget{
		unpin:   p.unpin,
		charges: map[holder][]preflight.Part{},
		users:   map[oci.Digest]int{},
		sizes:   map[oci.Digest]int64{},
	}
	b.retired, _ = simplelru.NewLRU[holder, struct{}](math.MaxInt, nil) // It fails only for a size below 1.

	names := slices.DeleteFunc(p.names(complete, ""), func(name pinName) bool { return !p.get(name).Budgeted })
	slices.SortFunc(names, func(x, y pinName) int { return p.get(x).Until.Compare(p.get(y).Until) })
	for _, name := range names {
		var parts []preflight.Part
		for _, d := range p.get(name).Digests {
			item, _ := p.store.Peek(d)
			parts = append(parts, preflight.Part{Digest: d, Size: item.Size})
		}
		b.charge(name.holder, parts)
		b.retired.Add(name.holder, struct{}{})
	}
	return b
}

// Afford checks that the records have room for an image's pins. It also charges a discovered image to the
// budget, and fails if that would pass the budget or take the room that declared lists and live pulls need.
func (i *Image) Afford(ctx context.Context, parts []preflight.Part) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := i.checkRoomForPins(); err != nil || !i.discovered {
		return err
	}
	limit := i.pins.config.Budget
	if !i.pins.ObjectStoreUp() {
		limit = min(limit, i.pins.space.Free()/10*9)
	}
	if i.pins.budget.spend(slices.Collect(maps.Values(i.holders)), parts, limit) {
		return nil
	}
	return oci.Errorf(oci.NoSpace, "discovered images may pin %s, and this one would pass that",
		humanize.IBytes(uint64(limit)))
}

func (i *Image) checkRoomForPins() error {
	var bytes int64
	for _, h := range i.holders {
		if i.pins.get(h.pin(complete)).Root == "" {
			bytes += lists.PinSize
		}
	}
	// One pin is within the margin that the store keeps for each file.
	if bytes <= lists.PinSize {
		return nil
	}
	return i.pins.store.CheckRoom(bytes)
}

// Retire lets other discovered images take the budget of one that could not be fetched.
func (i *Image) Retire(ctx context.Context) { i.forEachHolder(ctx, i.pins.budget.retire) }

// spend charges holders with parts in place of their earlier ones, evicting retired images
// if it must. If the total would still pass limit, it changes nothing and returns false.
func (b *budget) spend(holders []holder, parts []preflight.Part, limit int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := map[holder][]preflight.Part{}
	for _, h := range holders {
		b.retired.Remove(h)
		before[h] = b.charges[h]
		b.charge(h, parts)
	}
	var evicted []holder
	if b.spent > limit {
		for _, h := range b.retired.Keys() {
			before[h] = b.charges[h]
			evicted = append(evicted, h)
			b.charge(h, nil)
			if b.spent <= limit {
				break
			}
		}
	}
	if b.spent > limit {
		for h, earlier := range before {
			b.charge(h, earlier)
		}
		return false
	}
	for _, h := range evicted {
		b.retired.Remove(h)
		b.unpin(h.pin(complete))
	}
	return true
}

// copyCharge charges a second holder of the same image, which costs nothing more.
func (b *budget) copyCharge(from, to holder) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.charges[from] != nil && !b.retired.Contains(from) {
		b.retired.Remove(to)
		b.charge(to, b.charges[from])
	}
}

func (b *budget) retire(h holder) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.charges[h] != nil && !b.retired.Contains(h) {
		b.retired.Add(h, struct{}{})
	}
}

// charge replaces a holder's parts. The caller holds b.mu.
func (b *budget) charge(h holder, parts []preflight.Part) {
	for _, part := range b.charges[h] {
		b.users[part.Digest]--
		if b.users[part.Digest] == 0 {
			b.spent -= b.sizes[part.Digest]
			delete(b.users, part.Digest)
			delete(b.sizes, part.Digest)
		}
	}
	delete(b.charges, h)
	for _, part := range parts {
		// A part that was not on disk at the start was counted as empty.
		size := max(b.sizes[part.Digest], storage.Footprint(part.Size))
		b.spent += size - b.sizes[part.Digest]
		b.sizes[part.Digest] = size
		b.users[part.Digest]++
	}
	if len(parts) > 0 {
		b.charges[h] = parts
	}
}
