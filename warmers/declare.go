package warmers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/larder/larder/registry/oci"
)

// Declare makes the lists of a source, among those that owned picks, be the wanted ones. It leaves
// alone a list that has not changed, and returns the error of each that it could not take.
func (w *Warmer) Declare(source string, owned func(Key) bool, wanted map[Key]Spec) map[Key]error {
	errs := map[Key]error{}
	for key, spec := range wanted {
		if old := w.get(key); old == nil || !sameSpec(old.Spec, spec) {
			if _, _, err := w.Put(key, spec, nil); err != nil {
				errs[key] = err
			}
		}
	}
	// After the additions, so that an image that changes lists is never without a pin.
	for _, l := range w.all() {
		if _, kept := wanted[l.Key]; l.Source == source && owned(l.Key) && !kept {
			if err := w.delete(l.Key, nil, cmp.Or(w.Grace, time.Second)); err != nil {
				errs[l.Key] = err
			}
		}
	}
	return errs
}

// HasSpec reports whether a list is at that revision, and is what spec declares.
func (w *Warmer) HasSpec(key Key, revision int64, spec Spec) bool {
	l := w.get(key)
	return l != nil && l.Revision == revision && sameSpec(l.Spec, spec)
}

// sameSpec takes a spec that has been stored and read back for what it was.
func sameSpec(a, b Spec) bool {
	first, _ := json.Marshal(a) // Strings always encode.
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}

// DefaultPlatforms apply to lists that name none: the configured ones and the nodes'. Empty means all.
func (w *Warmer) DefaultPlatforms() []oci.Platform {
	w.mu.Lock()
	defer w.mu.Unlock()
	platforms := slices.Clone(w.Platforms)
	for _, p := range w.nodePlatforms {
		if len(platforms) > 0 && !slices.Contains(platforms, p) {
			platforms = append(platforms, p)
		}
	}
	return platforms
}

// SetNodePlatforms starts another pass over the lists that this changes.
func (w *Warmer) SetNodePlatforms(platforms []oci.Platform) {
	w.mu.Lock()
	changed := !slices.Equal(w.nodePlatforms, platforms)
	w.nodePlatforms = platforms
	w.mu.Unlock()
	if !changed {
		return
	}
	// Saved, so that a restart with the API down unpins no platform.
	content, _ := json.Marshal(platforms) // Strings always encode.
	if err := w.Store.SaveDocument(platformsKind, "nodes", content); err != nil {
		w.Log.Error("the nodes' platforms could not be saved", "cause", err)
	}
	for _, l := range w.all() {
		if !slices.Equal(l.platforms, w.platformsOf(l.record)) {
			_ = w.startAgain(l.Key, func(record) {}) // It may have been deleted since.
		}
	}
}

const platformsKind = "platforms"

func (w *Warmer) loadNodePlatforms() error {
	saved, err := w.Store.Documents(platformsKind)
	if saved["nodes"] == nil {
		return err
	}
	return json.Unmarshal(saved["nodes"], &w.nodePlatforms)
}
