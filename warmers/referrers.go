package warmers

import (
	"slices"

	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/preflight"
)

const maxReferrers = 100

// attachedSuffixes end the tags under which things are attached to a digest: the
// specification's fallback, and cosign's.
var attachedSuffixes = []string{"", ".sig", ".att", ".sbom"}

// addReferrers adds to image what is attached to its manifests, and returns the
// tags that lead there. A broken attachment is only a warning: the image still pulls.
func (a *attempt) addReferrers(repo mirror.Repo, image *preflight.Image) (tags []storage.PinnedTag, failure *preflight.Failure) {
	checker := preflight.NewChecker(a.view().Confirmed(), preflight.Options{})
	add := func(ref oci.Reference) oci.Digest {
		switch attached := checker.Walk(a.ctx, ref); {
		case attached.Failure == nil:
			image.Manifests, image.Blobs = append(image.Manifests, attached.Manifests...), append(image.Blobs, attached.Blobs...)
			return attached.Digest
		case !attached.Failure.Verdict.Broken():
			failure = attached.Failure
		case attached.Digest != "":
			image.Warnings = append(image.Warnings, "a referrer is broken: "+attached.Failure.Detail)
		}
		return ""
	}
	note := func(tag string, d oci.Digest) {
		if d != "" {
			tags = append(tags, storage.PinnedTag{TagName: repo.TagName(tag), Digest: d})
		}
	}
	for _, subject := range slices.Clone(image.Manifests) {
		index, _, err := repo.Referrers(a.ctx, subject.Digest)
		if err != nil && !oci.Refused(err) {
			// The tags below do not depend on the list.
			failure = preflight.Explain(err, "the list of referrers", preflight.Unreachable)
		}
		if err == nil {
			links, _ := index.Links() // An unreadable list is still served as it is.
			if len(links.Manifests) > maxReferrers {
				image.Warnings = append(image.Warnings, "it has more than 100 referrers, and only the first are warmed")
			}
			for _, referrer := range links.Manifests[:min(len(links.Manifests), maxReferrers)] {
				add(oci.Reference{Repo: a.ref.Repo, Digest: referrer.Digest})
			}
			image.Manifests = append(image.Manifests, preflight.Part{Digest: index.Digest, Size: int64(len(index.Body))})
			note(mirror.ReferrersTag(subject.Digest), index.Digest)
		}
		for _, suffix := range attachedSuffixes {
			tag := oci.FallbackTag(subject.Digest) + suffix
			note(tag, add(oci.Reference{Repo: a.ref.Repo, Tag: tag}))
		}
	}
	return tags, failure
}

// keepAttached carries over the tags of old that pin lacks, with their content, and reports whether there were any.
func keepAttached(pin *storage.Pin, old storage.Pin) (kept bool) {
	for _, tag := range old.Tags {
		if !slices.ContainsFunc(pin.Tags, func(t storage.PinnedTag) bool { return t.TagName == tag.TagName }) {
			pin.Tags, kept = append(pin.Tags, tag), true
		}
	}
	if kept {
		pin.Digests = slices.Compact(slices.Sorted(slices.Values(slices.Concat(pin.Digests, old.Digests))))
	}
	return kept
}
