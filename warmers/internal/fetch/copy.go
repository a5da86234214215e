package fetch

import (
	"slices"

	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/pinning"
	"github.com/larder/larder/warmers/preflight"
)

// CopyChecked fetches and pins the version that another replica has just checked, and reports whether it could.
func (a *Attempt) CopyChecked(pin storage.Pin) bool {
	copied := a.copyVersion(pinning.Version{Pin: pin, Confirmed: true})
	if copied {
		a.end(Result{Held: true})
	}
	return copied
}

// copyLaterThan fetches and pins a version that was pinned elsewhere later than own, and reports whether it could.
func (a *Attempt) copyLaterThan(own storage.Pin) bool {
	for _, pins := range a.job.PinsElsewhere() {
		pin := pins[a.job.Declared.Reference]
		later := pin.Root != "" && pin.Root != own.Root && pin.Since.After(own.Since)
		if later && a.copyVersion(pinning.Version{Pin: pin}) {
			return true
		}
	}
	return false
}

func (a *Attempt) copyVersion(version pinning.Version) bool {
	pin := version.Pin
	if !a.logIn(pin.Private) {
		return false
	}
	if pin.Private {
		a.fetcher.Grants.NotePrivate(a.job.Ref.Repo, true)
	}
	repo, err := a.view().Repo(a.job.Ref.Repo)
	if err != nil {
		return false
	}
	// The manifests that are read below must not be evicted before the rest has come.
	a.job.Pins.PinArriving(a.ctx, pin.Digests, a.job.Expires)

	roots := []oci.Digest{pin.Root}
	for _, tag := range pin.Tags {
		roots = append(roots, tag.Digest)
	}
	image := preflight.Image{Digest: pin.Root}
	for _, root := range roots {
		if a.addPinned(repo, &image, root, pin) != nil {
			return false
		}
	}
	return a.downloadAndPin(repo, image, version) == nil
}

// addPinned adds to image a manifest, and those parts below it that the pin names.
func (a *Attempt) addPinned(repo mirror.Repo, image *preflight.Image, d oci.Digest, pin storage.Pin) error {
	if slices.ContainsFunc(image.Manifests, func(part preflight.Part) bool { return part.Digest == d }) {
		return nil
	}
	manifest, _, err := repo.Manifest(a.ctx, d)
	if err != nil {
		return err
	}
	image.Manifests = append(image.Manifests, preflight.Part{Digest: d, Size: int64(len(manifest.Body))})

	links, _ := manifest.Links() // An opaque manifest has none.
	blobs := links.Blobs()
	for _, entry := range links.Manifests {
		if !preflight.IsManifest(entry) {
			blobs = append(blobs, entry)
		} else if slices.Contains(pin.Digests, entry.Digest) {
			if err := a.addPinned(repo, image, entry.Digest, pin); err != nil {
				return err
			}
		}
	}
	for _, blob := range blobs {
		if slices.Contains(pin.Digests, blob.Digest) {
			image.Blobs = append(image.Blobs, preflight.Part{Digest: blob.Digest, Size: blob.Size})
		}
	}
	return nil
}
