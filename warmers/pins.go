package warmers

import (
	"slices"
	"strings"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/preflight"
)

// Each image of a list has a pin on the last version that was whole, and, while
// another version arrives, a second pin on that.
const (
	wholePins    = "whole "
	arrivingPins = "arriving "
	importPins   = "import "
)

func wholePin(key Key, reference string) string    { return wholePins + key.id() + reference }
func arrivingPin(key Key, reference string) string { return arrivingPins + key.id() + reference }

// releasePins lets go of a list's images, except those in keep, after grace.
func (w *Warmer) releasePins(r record, keep map[string]bool, grace time.Duration) {
	key := r.Key
	for _, name := range w.Store.PinNames(arrivingPin(key, "")) {
		if !keep[strings.TrimPrefix(name, arrivingPin(key, ""))] {
			w.Store.Unpin(name)
		}
	}
	for _, name := range w.Store.PinNames(wholePin(key, "")) {
		switch pin := w.Store.Pin(name); {
		case pin.Root == "": // It has yielded since it was listed.
		case r.Discovered: // It lapses by itself.
			if !keep[strings.TrimPrefix(name, wholePin(key, ""))] {
				w.budget.retire(name)
			}
		case keep[strings.TrimPrefix(name, wholePin(key, ""))]:
			pin.Until = time.Time{}
			w.Store.SetPin(name, pin)
		case grace <= 0:
			w.Store.Unpin(name)
		case pin.Until.IsZero():
			pin.Until = time.Now().Add(grace)
			w.Store.SetPin(name, pin)
		}
	}
}

// dropOrphanedPins finishes a deletion or an import that a crash interrupted.
func (w *Warmer) dropOrphanedPins(records []record) {
	for _, prefix := range []string{wholePins, arrivingPins, importPins} {
		var owners []string
		for _, r := range records {
			owners = append(owners, prefix+r.id())
		}
		slices.Sort(owners)
		for _, name := range w.Store.PinNames(prefix) {
			i, _ := slices.BinarySearch(owners, name)
			if owned := i > 0 && strings.HasPrefix(name, owners[i-1]); !owned && w.Store.Pin(name).Until.IsZero() {
				w.Store.Unpin(name)
			}
		}
	}
}

// pinWhole moves an image's pin to the version that is now whole.
func (w *Warmer) pinWhole(key Key, reference string, pin storage.Pin) {
	name := wholePin(key, reference)
	old := w.Store.Pin(name)
	// The latest pin decides what a tag gives. One that decides already keeps its date, and so costs no write.
	if pin.Since = old.Since; old.Root != pin.Root || slices.ContainsFunc(pin.Tags, func(t storage.PinnedTag) bool { return w.Store.Tag(t.TagName).Whole != t.Digest }) {
		pin.Since = time.Now()
	}
	// An edit that drops a platform drops an image too.
	if dropped := slices.DeleteFunc(slices.Clone(old.Digests), func(d oci.Digest) bool { return slices.Contains(pin.Digests, d) }); old.Root == pin.Root && len(dropped) > 0 {
		w.Store.SetPin(name+" "+string(dropped[0]), storage.Pin{Root: old.Root, Digests: dropped, Until: time.Now().Add(w.Grace)})
	}
	overrules := slices.ContainsFunc(pin.Tags, func(t storage.PinnedTag) bool {
		whole := w.Store.Tag(t.TagName).Whole
		return whole != "" && whole != t.Digest
	})
	w.Store.SetPin(name, pin)
	if overrules {
		w.tagMoves.Add(1)
	}
}

// upsets counts what can break a warm image behind its list's back: a lost
// file, a pin that has yielded, the object store going, or another list moving a tag that they share.
func (w *Warmer) upsets() int64 {
	usage := w.Store.Usage()
	count := usage.Damaged + usage.Yields + w.tagMoves.Load()
	if w.Fleet != nil {
		count += w.Fleet.Bucket.Changes()
	}
	return count
}

// noteTag records a tag that the upstream has just confirmed, so that the cache still knows it when the pin goes.
func (l *list) noteTag(s ImageStatus) {
	if s.State != Warm || s.Verdict != preflight.OK {
		return
	}
	store := l.warmer.Store
	for _, tag := range store.Pin(wholePin(l.Key, s.Reference)).Tags {
		if tag.Digest == s.Digest && store.Tag(tag.TagName).Latest == "" {
			store.SetTag(tag.TagName, tag.Digest)
		}
	}
}
