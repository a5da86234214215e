package warmers

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/dustin/go-humanize"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/preflight"
)

// budget counts what discovered images pin, each digest once. One that no
// workload names any more stays charged, and is the first to give way.
type budget struct {
	store *storage.Store

	mu    sync.Mutex
	byPin map[string][]preflight.Part
	users map[oci.Digest]int
	sizes map[oci.Digest]int64
	spent int64
	idle  *simplelru.LRU[string, struct{}]
}

// load takes the stored pins for idle, until their lists' passes say otherwise.
func (b *budget) load(store *storage.Store) {
	b.store, b.byPin, b.users, b.sizes = store, map[string][]preflight.Part{}, map[oci.Digest]int{}, map[oci.Digest]int64{}
	b.idle, _ = simplelru.NewLRU[string, struct{}](math.MaxInt, nil) // The only error is for a size that is not positive.
	names := slices.DeleteFunc(store.PinNames(wholePins), func(name string) bool { return !store.Pin(name).Budgeted })
	slices.SortFunc(names, func(x, y string) int { return store.Pin(x).Until.Compare(store.Pin(y).Until) })
	for _, name := range names {
		var parts []preflight.Part
		for _, d := range store.Pin(name).Digests {
			item, _ := store.Peek(d)
			parts = append(parts, preflight.Part{Digest: d, Size: item.Size})
		}
		b.charge(name, parts)
		b.idle.Add(name, struct{}{})
	}
}

// spend charges a pin with parts in place of its earlier ones, unless the total would pass limit.
func (b *budget) spend(pin string, parts []preflight.Part, limit int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.idle.Remove(pin)
	before := map[string][]preflight.Part{pin: b.byPin[pin]}
	b.charge(pin, parts)
	var victims []string
	if b.spent > limit {
		for _, name := range b.idle.Keys() {
			before[name], victims = b.byPin[name], append(victims, name)
			b.charge(name, nil)
			if b.spent <= limit {
				break
			}
		}
	}
	if b.spent > limit { // Nothing gives way in vain.
		for name, parts := range before {
			b.charge(name, parts)
		}
		return false
	}
	for _, name := range victims {
		b.idle.Remove(name)
		b.store.Unpin(name)
	}
	return true
}

func (b *budget) charge(pin string, parts []preflight.Part) {
	for _, part := range b.byPin[pin] {
		if b.users[part.Digest]--; b.users[part.Digest] == 0 {
			b.spent -= b.sizes[part.Digest]
			delete(b.users, part.Digest)
			delete(b.sizes, part.Digest)
		}
	}
	for _, part := range parts {
		b.users[part.Digest]++
		size := max(b.sizes[part.Digest], storage.Footprint(part.Size))
		b.spent, b.sizes[part.Digest] = b.spent+size-b.sizes[part.Digest], size
	}
	if b.byPin[pin] = parts; len(parts) == 0 {
		delete(b.byPin, pin)
	}
}

// retire notes that a pin's image is no longer used, or could not be held.
func (b *budget) retire(pin string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byPin[pin] != nil && !b.idle.Contains(pin) {
		b.idle.Add(pin, struct{}{})
	}
}

// afford admits a discovered image only within the budget, and within what declared lists and live pulls leave.
func (a *attempt) afford(image preflight.Image) *preflight.Failure {
	w := a.warmer
	limit := w.Budget
	if !w.shelves() {
		limit = min(limit, w.space.free()/10*9)
	}
	if !a.Discovered || w.budget.spend(wholePin(a.Key, a.declared.Reference), image.Parts(), limit) {
		return nil
	}
	return &preflight.Failure{Verdict: preflight.NoSpace, Detail: fmt.Sprintf("discovered images may pin %s, and this one would pass that", humanize.IBytes(uint64(limit)))}
}

// lapsesAt is zero for a declared list's pin. It is rounded, so that most passes change nothing on disk.
func (l *list) lapsesAt() time.Time {
	if !l.Discovered {
		return time.Time{}
	}
	step := l.warmer.Lapse / 8
	return time.Now().Add(l.refresh() + l.warmer.Lapse + step).Truncate(step).UTC()
}
