package reconcile

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

const (
	// PlatformsKind is what the store keeps the nodes' platforms under.
	PlatformsKind = "platforms"
	platformsName = "nodes"
)

// DefaultPlatforms apply to lists that name none: the configured ones and the nodes'. Empty means all.
func (r *Reconciler) DefaultPlatforms() []oci.Platform {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.defaultPlatforms()
}

func (r *Reconciler) defaultPlatforms() []oci.Platform {
	if len(r.config.Platforms) == 0 {
		return nil
	}
	platforms := slices.Clone(r.config.Platforms)
	for _, platform := range r.nodePlatforms {
		if !slices.Contains(platforms, platform) {
			platforms = append(platforms, platform)
		}
	}
	return platforms
}

// SetNodePlatforms warms the lists that name no platforms for these too.
func (r *Reconciler) SetNodePlatforms(platforms []oci.Platform) {
	if !r.applyNodePlatforms(platforms) {
		return
	}
	// They are saved so that a restart while Kubernetes cannot be reached unpins no platform.
	content, _ := json.Marshal(platforms) // Strings always encode.
	if err := r.config.Store.SaveDocument(PlatformsKind, platformsName, content); err != nil {
		r.config.Log.Error("the nodes' platforms could not be saved", "cause", err)
	}
}

func (r *Reconciler) applyNodePlatforms(platforms []oci.Platform) (changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.Equal(r.nodePlatforms, platforms) {
		return false
	}
	r.changes++
	r.nodePlatforms = platforms
	for _, s := range r.selections {
		if !slices.Equal(s.settings.platforms, r.platformsOf(s.record)) {
			r.reselect(s, fmt.Sprint(platforms))
		}
	}
	return true
}

func loadNodePlatforms(store *storage.Store) (platforms []oci.Platform, err error) {
	saved, err := store.Documents(PlatformsKind)
	if saved[platformsName] == nil {
		return nil, err
	}
	err = json.Unmarshal(saved[platformsName], &platforms)
	return platforms, err
}
