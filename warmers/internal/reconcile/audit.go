package reconcile

import (
	"slices"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/pinning"
	"github.com/larder/larder/warmers/preflight"
)

// watchEvery is how soon a repair starts. A status never waits for it, since reading one makes the audit first.
const watchEvery = time.Second

// An object store that can be read but not written comes back every second, and each repair asks the upstreams.
const (
	repairBurst = 10
	repairEvery = time.Minute
)

// pullsOffline returns an image's pinned version, and why it would not pull with the upstream off, or "".
// It is the one test of "warm", both when an attempt ends and in each audit. The caller holds r.mu.
func (r *Reconciler) pullsOffline(img *image) (version pinning.Version, problem string) {
	version, intact := img.pins.Intact()
	if !intact {
		return version, "it is no longer complete in the cache, and is being fetched again"
	}
	if img.ref.Digest != "" {
		return version, ""
	}
	given := r.config.Pins.TagDigest(tagOf(img, version))
	if given == version.Pin.Root || r.isCompleteForAnother(img, given, version.Pin.Private) {
		return version, ""
	}
	return version, "its tag now resolves to " + string(given) + ", which is not cached for this list yet"
}

func tagOf(img *image, version pinning.Version) storage.TagName {
	return storage.TagName{Repo: img.ref.Repo, Tag: img.ref.Tag, Private: version.Pin.Private}
}

// isCompleteForAnother reports whether other settings hold a version with all that img needs.
func (r *Reconciler) isCompleteForAnother(img *image, root oci.Digest, private bool) bool {
	for _, other := range r.images[img.key.Reference] {
		if other == img || !other.settings.covers(img.settings) {
			continue
		}
		version, intact := other.pins.Intact()
		if intact && version.Pin.Root == root && version.Pin.Private == private {
			return true
		}
	}
	return false
}

// audit fails the warm images that would no longer pull, if anything has happened
// that can cause that. The caller holds r.mu.
func (r *Reconciler) audit() {
	changes := r.config.Pins.Changes()
	if changes == r.audited {
		return
	}
	r.audited = changes
	for img := range r.allImages() {
		r.auditImage(img)
	}
}

func (r *Reconciler) auditImage(img *image) {
	if !img.isWarm() {
		return
	}
	_, problem := r.pullsOffline(img)
	if problem == "" {
		return
	}
	r.changes++
	img.outcome.status = lists.ImageStatus{Result: img.outcome.status.Result, State: lists.Failed}
	img.outcome.status.Detail = problem
	r.wake(img)
}

// wakeThoseWithoutRoom is for when pins have been released. The caller holds r.mu.
func (r *Reconciler) wakeThoseWithoutRoom() {
	for img := range r.allImages() {
		// A discovered image would only evict another.
		if img.outcome.status.Verdict == preflight.NoSpace && !img.settings.discovered {
			r.wake(img)
		}
	}
}

// watch notices what happens outside any attempt.
func (r *Reconciler) watch() {
	peers := r.config.Replicas.Peers()
	for pause.For(r.ctx, watchEvery) {
		peersBefore := peers
		peers = r.config.Replicas.Peers()
		peerJoined := slices.ContainsFunc(peers, func(peer string) bool { return !slices.Contains(peersBefore, peer) })
		r.repair(peerJoined)
		r.saveVerdicts()
	}
}

// repair makes the audit, and retries the images that a new source may have or can take.
func (r *Reconciler) repair(peerJoined bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.audit()

	// The changes are counted, since a whole outage can fall between two calls.
	changes := r.config.Pins.ObjectStoreChanges()
	objectStoreBack := changes != r.repaired && r.config.Pins.ObjectStoreUp() && r.repairLimit.Allow()
	if objectStoreBack {
		r.repaired = changes
	}
	if !peerJoined && !objectStoreBack {
		return
	}
	for img := range r.allImages() {
		notUploaded := objectStoreBack && !img.pins.Version().AllUploaded
		if !img.isWarm() || notUploaded {
			r.wake(img)
		}
	}
}
