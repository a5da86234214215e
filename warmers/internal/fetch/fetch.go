package fetch

import (
	"cmp"
	"slices"

	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/pinning"
	"github.com/larder/larder/warmers/preflight"
)

// fetch makes a checked image complete and pins it. Any failure is set in the result.
func (a *Attempt) fetch(found preflight.Image) preflight.Image {
	repo, err := a.view().Repo(a.job.Ref.Repo)
	if err != nil {
		found.Failure = preflight.Explain(err, "", preflight.NotMirrored)
		return found
	}
	var referrers attachments
	if a.job.Referrers {
		referrers = a.addReferrers(repo, &found)
	}
	// The wanted platforms are fetched and pinned even if the other entries cannot be.
	entriesFailure := a.addOtherEntries(repo, &found)

	pin := a.pinOf(repo, found, referrers.tags)
	if old := a.job.Pins.Pin(); a.job.Referrers && old.Root == pin.Root && lacksTagsOf(pin, old) {
		pin = withContentOf(pin, old)
		if referrers.inconclusive == nil {
			found.Warnings = append(found.Warnings, "a tag that was attached to it is gone upstream, and is still served")
		}
	}
	pin.LacksEntries = entriesFailure != nil
	version := pinning.Version{Pin: pin, Confirmed: true}
	found.Failure = cmp.Or(a.downloadAndPin(repo, found, version), entriesFailure)
	return found
}

// downloadAndPin fetches all of an image, and only then moves its lasting pin.
func (a *Attempt) downloadAndPin(repo mirror.Repo, image preflight.Image, version pinning.Version) *preflight.Failure {
	a.job.Pins.PinArriving(a.ctx, version.Pin.Digests, a.job.Expires)
	if err := a.job.Pins.Afford(a.ctx, image.Parts()); err != nil {
		return noRoom(err)
	}
	if !a.fetcher.Pins.ObjectStoreUp() {
		release, err := a.fetcher.Pins.Space().Claim(image.Parts())
		if err != nil {
			return noRoom(err)
		}
		defer release()
	}
	uploaded, failure := a.download(repo, image)
	if failure != nil {
		return failure
	}
	if a.walkCache(image.Digest).Failure != nil {
		return &preflight.Failure{Verdict: preflight.NoSpace, Detail: "the store could not keep all of the image"}
	}
	version.Uploaded = uploaded
	a.pinComplete(image, version)
	return nil
}

func noRoom(cause error) *preflight.Failure {
	return preflight.Explain(cause, "the image does not fit", preflight.NoSpace)
}

// walkCache asks the cache alone. With no digest it takes the image's own tag or digest.
func (a *Attempt) walkCache(d oci.Digest) preflight.Image {
	ref := a.job.Ref
	ref.Digest = cmp.Or(d, ref.Digest)
	return preflight.NewChecker(a.view().Held(), a.job.Options).Walk(a.ctx, ref)
}

func (a *Attempt) pinOf(repo mirror.Repo, image preflight.Image, attached []storage.PinnedTag) storage.Pin {
	pin := storage.Pin{Root: image.Digest, Digests: digestsOf(image), Tags: attached, Private: a.logins != nil}
	// With a digest, the runtime never asks for the tag.
	if ref := a.job.Ref; ref.Digest == "" {
		pin.Tags = append(pin.Tags, storage.PinnedTag{TagName: repo.TagName(ref.Tag), Digest: image.Digest})
	}
	return pin
}

func (a *Attempt) pinComplete(image preflight.Image, version pinning.Version) {
	version.Pin.Until = a.job.Expires
	version.Repo = a.job.Ref.Repo
	version.Needs = digestsOf(image)
	version.Size = sizeOf(image.Parts())
	version.AllUploaded = len(version.Uploaded) == len(uniqueParts(image.Blobs))
	a.job.Pins.PinComplete(a.ctx, version)
}

func lacksTagsOf(pin, old storage.Pin) bool {
	return slices.ContainsFunc(old.Tags, func(tag storage.PinnedTag) bool { return !hasTag(pin, tag.TagName) })
}

func hasTag(pin storage.Pin, name storage.TagName) bool {
	return slices.ContainsFunc(pin.Tags, func(tag storage.PinnedTag) bool { return tag.TagName == name })
}

// withContentOf adds to pin the content of an earlier pin of the same image, and the tags that pin lacks.
func withContentOf(pin, old storage.Pin) storage.Pin {
	var kept []storage.PinnedTag
	for _, tag := range old.Tags {
		if !hasTag(pin, tag.TagName) {
			kept = append(kept, tag)
		}
	}
	pin.Tags = slices.Concat(kept, pin.Tags)
	pin.Digests = sortedSet(slices.Concat(pin.Digests, old.Digests))
	return pin
}

func digestsOf(image preflight.Image) (digests []oci.Digest) {
	for _, part := range image.Parts() {
		digests = append(digests, part.Digest)
	}
	return sortedSet(digests)
}

func sortedSet(digests []oci.Digest) []oci.Digest {
	slices.Sort(digests)
	return slices.Compact(digests)
}

// sizeOf counts each digest once.
func sizeOf(parts []preflight.Part) (total int64) {
	for _, part := range uniqueParts(parts) {
		total += part.Size
	}
	return total
}

func uniqueParts(parts []preflight.Part) []preflight.Part {
	sorted := slices.SortedFunc(slices.Values(parts), func(a, b preflight.Part) int {
		return cmp.Compare(a.Digest, b.Digest)
	})
	return slices.CompactFunc(sorted, func(a, b preflight.Part) bool { return a.Digest == b.Digest })
}
