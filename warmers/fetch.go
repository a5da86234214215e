package warmers

import (
	"cmp"
	"slices"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/preflight"
)

// blobsPerImage is how many are fetched at once, as by containerd.
const blobsPerImage = 3

// fetch makes a checked image whole and pins it. Any failure is set in the result.
func (a *attempt) fetch(found preflight.Image) preflight.Image {
	repo, err := a.view().Repo(a.ref.Repo)
	if found.Failure = preflight.Explain(err, "", preflight.NotMirrored); err != nil {
		return found
	}
	var attached []storage.PinnedTag
	var untold *preflight.Failure
	if a.Referrers {
		// The image pulls without them, so they must not keep it from being warmed.
		if attached, untold = a.addReferrers(repo, &found); untold != nil {
			found.Warnings = append(found.Warnings, "its referrers could not all be warmed: "+untold.Detail)
		}
	}
	// The wanted platforms are fetched and pinned even if the other entries cannot be.
	entriesFailure := a.addOtherEntries(&found)
	pin := a.pinOf(repo, found, attached)
	if old := a.warmer.Store.Pin(wholePin(a.Key, a.declared.Reference)); a.Referrers && old.Root == pin.Root && keepAttached(&pin, old) && untold == nil {
		found.Warnings = append(found.Warnings, "a tag that was attached to it is gone upstream, and is still served")
	}
	a.pinArriving(pin)
	a.lacksEntries = entriesFailure != nil
	found.Failure = cmp.Or(a.bringIn(repo, found, pin), entriesFailure)
	return found
}

// bringIn fetches all of an image, and then moves its lasting pin.
func (a *attempt) bringIn(repo mirror.Repo, image preflight.Image, pin storage.Pin) *preflight.Failure {
	if failure := a.afford(image); failure != nil {
		return failure
	}
	if !a.warmer.shelves() {
		release, err := a.warmer.space.claim(image.Parts())
		if err != nil {
			return preflight.Explain(err, "the image does not fit", preflight.NoSpace)
		}
		defer release()
	}
	if failure := a.download(repo, image); failure != nil {
		return failure
	}
	if a.walkHeld(image.Digest).Failure != nil {
		return &preflight.Failure{Verdict: preflight.NoSpace, Detail: "the store could not keep all of the image"}
	}
	a.pinWhole(pin)
	return nil
}

func (a *attempt) pinOf(repo mirror.Repo, image preflight.Image, attached []storage.PinnedTag) storage.Pin {
	pin := storage.Pin{Root: image.Digest, Tags: attached, Private: a.used != nil}
	for _, part := range image.Parts() {
		pin.Digests = append(pin.Digests, part.Digest)
	}
	slices.Sort(pin.Digests)
	pin.Digests = slices.Compact(pin.Digests)
	// With a digest, the runtime never asks for the tag.
	if a.ref.Digest == "" {
		pin.Tags = append(pin.Tags, storage.PinnedTag{TagName: repo.TagName(a.ref.Tag), Digest: image.Digest})
	}
	return pin
}

func (a *attempt) pinWhole(pin storage.Pin) {
	pin.Until, pin.Budgeted = a.lapsesAt(), a.Discovered
	a.warmer.pinWhole(a.Key, a.declared.Reference, pin)
}

func (a *attempt) pinArriving(pin storage.Pin) {
	if store := a.warmer.Store; !slices.Equal(store.Pin(wholePin(a.Key, a.declared.Reference)).Digests, pin.Digests) {
		store.SetPin(arrivingPin(a.Key, a.declared.Reference), storage.Pin{Digests: pin.Digests, Until: a.lapsesAt()})
	}
}

func (a *attempt) download(repo mirror.Repo, image preflight.Image) *preflight.Failure {
	// The walk has stored the manifests, but nothing pinned them then.
	for _, part := range image.Manifests {
		if _, _, err := repo.Manifest(a.ctx, part.Digest); err != nil {
			return preflight.Explain(err, "manifest "+string(part.Digest), preflight.ManifestUnknown)
		}
		if a.warmer.shelves() {
			_ = a.warmer.Fleet.Upload(a.ctx, a.ref.Repo, part.Digest, storage.AsManifest) // The next pass tries again.
		}
	}
	a.progress(func(s *ImageStatus) { s.Size, s.Fetched = sizeOf(image.Parts()), sizeOf(image.Manifests) })
	failures := make([]*preflight.Failure, len(image.Blobs))
	var group background.Group
	group.SetLimit(blobsPerImage)
	for i, part := range image.Blobs {
		group.Go(func() {
			var counted int64
			progress := func(n int64) { a.progress(func(s *ImageStatus) { s.Fetched += n - counted; counted = n }) }
			err := background.Catch(func() error { return a.fetchBlob(repo, part, progress) })
			if failures[i] = preflight.Explain(err, "blob "+string(part.Digest), preflight.BlobMissing); err == nil {
				progress(part.Size)
			}
		})
	}
	group.Wait()
	return cmp.Or(failures...)
}

func (a *attempt) fetchBlob(repo mirror.Repo, part preflight.Part, progress func(int64)) error {
	fetch := func() error {
		for {
			// A fetch that has joined a live pull's has not waited as long as it should.
			err := repo.Fetch(a.ctx, part.Digest, progress)
			worthWaiting := oci.KindOf(err) == oci.Overloaded || retry.ShouldWait(a.ctx, err)
			if !worthWaiting || !pause.For(a.ctx, firstRetry) {
				return err
			}
		}
	}
	if a.warmer.shelves() {
		return a.fetchAndShelve(repo, part, fetch)
	}
	return fetch()
}

// progress changes what no other replica needs to hear of.
func (a *attempt) progress(change func(*ImageStatus)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(&a.images[a.index])
}

func sizeOf(parts []preflight.Part) (total int64) {
	for _, part := range parts {
		total += part.Size
	}
	return total
}
