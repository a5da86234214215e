package pinning

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/lists"
)

// Image pins one image for all the lists that name it. Each list has pins of
// its own in the store, and Image keeps them alike.
//
// A method that takes a context does nothing once that has ended. So an attempt
// that has been abandoned cannot undo the work of a later one.
type Image struct {
	pins       *Pins
	reference  string
	discovered bool

	mu      sync.Mutex
	holders map[lists.Key]holder
	// version is the last one that was pinned as complete since the server started.
	version Version
}

// Version is a version of an image that has been fetched.
type Version struct {
	Pin  storage.Pin
	Repo oci.Repo
	// Size counts each part once.
	Size int64
	// Needs are the parts that a pull needs. The pin may keep more.
	Needs []oci.Digest
	// Uploaded are those that the object store has. They may leave the local disk.
	Uploaded map[oci.Digest]bool
	// AllUploaded is set if every blob is among those.
	AllUploaded bool
	// Confirmed is set if the upstream, or an import, has just said that the image's tag names this version.
	// Only such a version takes the tag from another list's.
	Confirmed bool
}

// Image returns the pins of an image that no list names yet.
func (p *Pins) Image(reference string, discovered bool) *Image {
	return &Image{pins: p, reference: reference, discovered: discovered, holders: map[lists.Key]holder{}}
}

// AddList gives a list the pins that the image has, and ends the grace period of any that the list had.
func (i *Image) AddList(list lists.Key) {
	i.mu.Lock()
	defer i.mu.Unlock()
	added := holderOf(list, i.reference)
	for _, other := range i.holders {
		i.copyPins(other, added)
		break // Any one will do, since each attempt sets them all.
	}
	i.holders[list] = added

	pin := i.pins.get(added.pin(complete))
	if !i.discovered && expires(pin) {
		pin.Until = time.Time{}
		i.pins.set(added.pin(complete), pin)
		i.pins.NoteChange() // It may now decide what its tag gives.
	}
}

func (i *Image) copyPins(from, to holder) {
	if pin := i.pins.get(from.pin(arriving)); len(pin.Digests) > 0 {
		i.pins.set(to.pin(arriving), pin)
	}
	if pin := i.pins.get(from.pin(complete)); pin.Root != "" && pin.Root == i.version.Pin.Root {
		i.replacePin(to, pin)
	}
	i.pins.budget.copyCharge(from, to)
}

// RemoveList starts the grace period of a list's pin.
func (i *Image) RemoveList(list lists.Key) {
	i.mu.Lock()
	defer i.mu.Unlock()
	removed := i.holders[list]
	delete(i.holders, list)
	i.pins.release(removed.pin(arriving))
	i.pins.release(removed.pin(complete))
	i.pins.budget.retire(removed)
	i.pins.NoteChange() // Another list's pin may now decide what the tag gives.
}

// MoveList hands a list's pins to the same image under other settings. They stay until that has been fetched.
func (i *Image) MoveList(list lists.Key, to *Image) {
	i.mu.Lock()
	delete(i.holders, list)
	i.mu.Unlock()
	to.AddList(list)
	i.pins.NoteChange() // As in RemoveList.
}

// Pin returns the latest pin on a complete version, which may date from before a restart, or the zero Pin.
func (i *Image) Pin() storage.Pin {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.latestPin()
}

func (i *Image) latestPin() (latest storage.Pin) {
	for _, h := range i.holders {
		pin := i.pins.get(h.pin(complete))
		if pin.Root != "" && (latest.Root == "" || pin.Since.After(latest.Since)) {
			latest = pin
		}
	}
	return latest
}

// Version returns the last version that was pinned as complete since the server started.
func (i *Image) Version() Version {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.version
}

// Expiry is when a pin that is set now expires, given the time until the image is next checked.
// It is zero for a declared image. It is rounded, so that most checks change nothing on disk.
func (i *Image) Expiry(interval time.Duration) time.Time {
	if !i.discovered {
		return time.Time{}
	}
	life := i.pins.config.DiscoveredLife
	step := life / 8
	return time.Now().Add(interval + life + step).Truncate(step).UTC()
}

// PinArriving keeps the parts of a version while they are fetched.
func (i *Image) PinArriving(ctx context.Context, digests []oci.Digest, until time.Time) {
	i.forEachHolder(ctx, func(h holder) {
		if !slices.Equal(i.pins.get(h.pin(complete)).Digests, digests) {
			i.pins.set(h.pin(arriving), storage.Pin{Digests: digests, Until: until})
		}
	})
}

// UnpinArriving lets go of the parts of a version that is complete, or will not be.
func (i *Image) UnpinArriving(ctx context.Context) {
	i.forEachHolder(ctx, func(h holder) { i.pins.unpin(h.pin(arriving)) })
}

func (i *Image) forEachHolder(ctx context.Context, do func(holder)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	for _, h := range i.holders {
		do(h)
	}
}

// PinComplete moves the image's pins to a version whose parts are all here.
func (i *Image) PinComplete(ctx context.Context, version Version) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	tagsBefore := i.pins.tagDigests(version.Pin)
	version.Pin.Since = i.dateOf(version, tagsBefore)
	version.Pin.Budgeted = i.discovered
	for _, h := range i.holders {
		i.replacePin(h, version.Pin)
	}
	i.version = version

	for n, after := range i.pins.tagDigests(version.Pin) {
		if tagsBefore[n] != "" && tagsBefore[n] != after {
			i.pins.NoteChange()
		}
	}
}

// dateOf dates a version's pin. Of the pins of one tag, the latest decides what the tag gives.
// A pin that decides already keeps its date, and so costs no write.
func (i *Image) dateOf(version Version, tagDigests []oci.Digest) time.Time {
	decides := slices.EqualFunc(version.Pin.Tags, tagDigests, func(tag storage.PinnedTag, d oci.Digest) bool {
		return tag.Digest == d
	})
	old := i.latestPin()
	switch {
	case old.Root == version.Pin.Root && (decides || !version.Confirmed):
		return old.Since
	case version.Confirmed || version.Pin.Since.IsZero():
		return time.Now()
	}
	return version.Pin.Since // It is a copy of another replica's pin.
}

// replacePin gives a grace period to the parts that the same image no longer needs, as after an edit drops a platform.
func (i *Image) replacePin(h holder, pin storage.Pin) {
	if old := i.pins.get(h.pin(complete)); old.Root == pin.Root {
		dropped := slices.DeleteFunc(slices.Clone(old.Digests), func(d oci.Digest) bool {
			return slices.Contains(pin.Digests, d)
		})
		if len(dropped) > 0 {
			until := time.Now().Add(i.pins.config.Grace)
			i.pins.set(h.droppedPin(dropped[0]), storage.Pin{Root: old.Root, Digests: dropped, Until: until})
		}
	}
	i.pins.set(h.pin(complete), pin)
}

// Intact returns the last complete version, and reports whether that is still pinned
// and all its parts are still within reach. It answers from memory.
func (i *Image) Intact() (version Version, intact bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	version = i.version
	if version.Pin.Root == "" || version.Pin.LacksEntries || !i.isPinned(version.Pin.Root) {
		return version, false
	}
	objectStoreUp := i.pins.ObjectStoreUp()
	for _, d := range version.Needs {
		inObjectStore := objectStoreUp && version.Uploaded[d] && !i.pins.config.ObjectStore.IsMissing(d)
		if !inObjectStore && !i.pins.isStored(version.Repo, d) {
			return version, false
		}
	}
	return version, true
}

func (i *Image) isPinned(root oci.Digest) bool {
	for _, h := range i.holders {
		if i.pins.get(h.pin(complete)).Root == root {
			return true
		}
	}
	return false
}

func (p *Pins) isStored(repo oci.Repo, d oci.Digest) bool {
	_, asBlob := p.store.PeekHolding(repo, d, storage.AsBlob)
	if asBlob {
		return true
	}
	_, asManifest := p.store.PeekHolding(repo, d, storage.AsManifest)
	return asManifest
}

// TagDigest is what a pinned tag gives in an outage. Lists that name one tag share that.
func (p *Pins) TagDigest(tag storage.TagName) oci.Digest { return p.store.Tag(tag).Whole }

func (p *Pins) tagDigests(pin storage.Pin) (digests []oci.Digest) {
	for _, tag := range pin.Tags {
		digests = append(digests, p.TagDigest(tag.TagName))
	}
	return digests
}

// RecordTag notes the image's tag if no client has pulled it yet, so that the cache still knows it when the pin has gone.
func (i *Image) RecordTag() {
	pin := i.Version().Pin
	for _, tag := range pin.Tags {
		if tag.Digest == pin.Root && i.pins.store.Tag(tag.TagName).Latest == "" {
			i.pins.store.SetTag(tag.TagName, tag.Digest)
		}
	}
}
