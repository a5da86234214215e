package fetch

import (
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/pinning"
	"github.com/larder/larder/warmers/preflight"
)

// keepAfterFailure reports whether some version is held all the same.
func (a *Attempt) keepAfterFailure(found preflight.Image) bool {
	verifier := a.fetcher.Checks.Verifier
	if verifier == nil || !verifier.Covers(a.job.Ref.Repo) {
		return a.keepHeld(found.Digest)
	}
	// What clients have pulled has not been verified, so only a version that a list has pinned can stand in.
	if a.job.Pins.Pin().Root == "" {
		return a.copyLaterThan(storage.Pin{})
	}
	return a.keepHeld("")
}

// keepHeld pins the best version that is complete here or at another replica, and reports whether
// there is one. upstreamDigest is that of the version which could not be fetched, if it is known.
func (a *Attempt) keepHeld(upstreamDigest oci.Digest) bool {
	if a.job.Declared.Invalid != "" {
		return false
	}
	// A replica that has been away must not go on with a version that the others have replaced.
	own := a.job.Pins.Pin()
	if upstreamDigest == "" && own.Root != "" && a.copyLaterThan(own) {
		return true
	}
	for _, logins := range a.nodeLogins() {
		if !a.nodesMayRead(logins) {
			continue
		}
		a.logins = logins
		// Only these two count. An older version than the tag now gives would be of no use to a node.
		if upstreamDigest != "" && a.keepCached(upstreamDigest) || a.keepCached("") {
			return true
		}
	}
	return a.copyLaterThan(storage.Pin{})
}

// keepCached pins the version with that digest, or else the one that the image's tag gives, if it is complete.
func (a *Attempt) keepCached(d oci.Digest) bool {
	repo, err := a.view().Repo(a.job.Ref.Repo)
	if err != nil {
		return false
	}
	held := a.walkCache(d)
	if held.Failure != nil || a.job.Pins.Afford(a.ctx, held.Parts()) != nil {
		return false
	}
	// Nothing comes from the upstream, but layers that came through another repository get a holding in this one.
	uploaded, failure := a.download(repo, held)
	if failure != nil {
		return false
	}

	version := pinning.Version{Pin: a.pinOf(repo, held, nil), Uploaded: uploaded, Confirmed: d != ""}
	if old := a.job.Pins.Pin(); old.Root == held.Digest {
		version.Pin = withContentOf(version.Pin, old) // It may keep referrers and other entries too.
		version.Pin.LacksEntries = old.LacksEntries
	}
	a.pinComplete(held, version)
	return true
}
