package moves

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

// The image that a delayed tag serves is pinned, since whoever moves the tag can also delete its old digest.
// While a move is held back the pin is permanent, unless nobody asks for the tag long after its delay.
// Otherwise it expires, and is evicted if nothing else can be.
const (
	// pinPrefix is part of the stored format.
	pinPrefix = "delayed "
	// pinLife is how long a pin outlasts the tag's last pull, or the end of a delay.
	pinLife = 72 * time.Hour
	// maintainEvery also rounds a pin's expiry, so that most pulls change nothing on disk.
	maintainEvery = time.Hour
	// republishAfter keeps a pin from expiring in the object store.
	republishAfter = shared.PinLife / 30
	retryPublishIn = 10 * time.Second
)

func pinNameOf(name storage.TagName) string { return pinPrefix + keyOf(name) }

func isPermanent(pin storage.Pin) bool { return pin.Root != "" && pin.Until.IsZero() }

// Pin keeps the parts of the image that a delayed tag serves, whose top manifest is root.
func (t *Tracker) Pin(name storage.TagName, root oci.Digest, parts []oci.Digest) {
	t.pinning.Lock()
	defer t.pinning.Unlock()
	if root != t.History(name).served() {
		return // The tag has followed a move since.
	}
	pin := storage.Pin{Root: root, Digests: parts, Private: name.Private}
	if !t.needsPermanentPin(name, root) {
		pin.Until = nextExpiry()
	}
	t.setPin(name, pin)
}

// PinOf returns the pin on the image that a delayed tag serves, or the zero Pin.
func (t *Tracker) PinOf(repo oci.Repo, tag string) storage.Pin {
	for _, name := range bothViews(repo, tag) {
		if pin := t.config.Store.Pin(pinNameOf(name)); pin.Root != "" {
			return pin
		}
	}
	return storage.Pin{}
}

// Unpin is for a tag that is being purged. Its history stays, so that a purge does not end a delay.
func (t *Tracker) Unpin(repo oci.Repo, tag string) {
	t.pinning.Lock()
	defer t.pinning.Unlock()
	for _, name := range bothViews(repo, tag) {
		t.setPin(name, storage.Pin{})
	}
}

func nextExpiry() time.Time { return wallClock().Add(pinLife + maintainEvery).Truncate(maintainEvery) }

func (t *Tracker) needsPermanentPin(name storage.TagName, root oci.Digest) bool {
	h := t.History(name)
	overdue := time.Since(h.latest().FirstSeen)-pinLife > t.rules.delayOf(name)
	return h.isHeld() && h.served() == root && !overdue
}

// adjustPin brings a pin in line with its tag's history and the rules.
func (t *Tracker) adjustPin(name storage.TagName) {
	t.pinning.Lock()
	defer t.pinning.Unlock()
	pin := t.config.Store.Pin(pinNameOf(name))
	switch {
	case pin.Root == "":
		return
	case !t.Delays(name):
		pin = storage.Pin{}
	case t.needsPermanentPin(name, pin.Root):
		pin.Until = time.Time{}
	case isPermanent(pin):
		pin.Until = nextExpiry()
	}
	t.setPin(name, pin)
}

// setPin removes the pin if it is given the zero one. The caller holds t.pinning.
func (t *Tracker) setPin(name storage.TagName, pin storage.Pin) {
	store := t.config.Store
	before := store.Pin(pinNameOf(name))
	if pin.Root == "" {
		store.Unpin(pinNameOf(name))
	} else {
		store.SetPin(pinNameOf(name), pin)
	}
	if t.config.ObjectStore != nil && (isPermanent(before) || isPermanent(pin)) {
		t.markUnpublished(name)
		t.publishSoon.Send()
	}
}

func (t *Tracker) markUnpublished(name storage.TagName) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unpublished[name] = true
}

func (t *Tracker) takeUnpublished() []storage.TagName {
	t.mu.Lock()
	defer t.mu.Unlock()
	names := slices.Collect(maps.Keys(t.unpublished))
	clear(t.unpublished)
	return names
}

// maintainPins ends the pins that time or a new configuration has outdated, and publishes the permanent ones.
func (t *Tracker) maintainPins(ctx context.Context) {
	var maintained time.Time
	for wait := time.Duration(0); t.publishSoon.Wait(ctx, wait); {
		if time.Since(maintained) >= maintainEvery {
			maintained = time.Now()
			for _, pinName := range t.config.Store.PinNames(pinPrefix) {
				t.adjustPin(nameOf(strings.TrimPrefix(pinName, pinPrefix)))
			}
		}
		wait = maintainEvery
		for _, name := range t.takeUnpublished() {
			if t.publish(ctx, name) != nil { // The object store logs its own failures.
				t.markUnpublished(name)
				wait = retryPublishIn
			}
		}
	}
}

// publish writes a permanent pin to the object store as if it were a list's, or removes one that has ended.
func (t *Tracker) publish(ctx context.Context, name storage.TagName) error {
	objects, key := t.config.ObjectStore, pinNameOf(name)
	all, err := objects.Pins(ctx)
	if err != nil {
		return err
	}
	saved, written := all.Of(key)
	theirs, own := saved.Pins[key], t.config.Store.Pin(key)
	if !isPermanent(own) {
		return objects.SavePins(ctx, key, shared.SavedPins{})
	}

	if theirs.Root == own.Root { // Another replica may have pulled another platform.
		own.Digests = slices.Compact(slices.Sorted(slices.Values(slices.Concat(own.Digests, theirs.Digests))))
	}
	if slices.Equal(own.Digests, theirs.Digests) && time.Since(written) < republishAfter {
		return nil
	}
	return objects.SavePins(ctx, key, shared.SavedPins{Pins: shared.ListPins{key: own}})
}
