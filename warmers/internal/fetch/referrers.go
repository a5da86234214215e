package fetch

import (
	"fmt"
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

// attachments gathers the signatures and attestations of an image.
type attachments struct {
	attempt *Attempt
	repo    mirror.Repo
	checker *preflight.Checker
	image   *preflight.Image

	// tags lead to what is attached.
	tags []storage.PinnedTag
	// inconclusive is set if the upstream could not be asked about some of it.
	inconclusive *preflight.Failure
}

// addReferrers adds to image what is attached to its manifests. The image pulls
// without that, so any failure is only a warning.
func (a *Attempt) addReferrers(repo mirror.Repo, image *preflight.Image) attachments {
	checker := preflight.NewChecker(a.view().Confirmed(), preflight.Options{})
	found := attachments{attempt: a, repo: repo, checker: checker, image: image}
	for _, subject := range slices.Clone(image.Manifests) {
		found.addListed(subject.Digest)
		for _, suffix := range attachedSuffixes {
			found.addTagged(oci.FallbackTag(subject.Digest) + suffix)
		}
	}
	if found.inconclusive != nil {
		found.warn("its referrers could not all be warmed: " + found.inconclusive.Detail)
	}
	return found
}

// addListed adds the list of a manifest's referrers, and the referrers on it.
func (f *attachments) addListed(subject oci.Digest) {
	index, _, err := f.repo.Referrers(f.attempt.ctx, subject)
	if err != nil {
		if !oci.Refused(err) {
			f.inconclusive = preflight.Explain(err, "the list of referrers", preflight.Unreachable)
		}
		return
	}
	links, _ := index.Links() // An unreadable list is still served as it is.
	referrers := links.Manifests
	if len(referrers) > maxReferrers {
		referrers = referrers[:maxReferrers]
		f.warn(fmt.Sprintf("it has more than %d referrers, and only the first are warmed", maxReferrers))
	}
	for _, referrer := range referrers {
		f.add(oci.Reference{Repo: f.attempt.job.Ref.Repo, Digest: referrer.Digest})
	}
	f.image.Manifests = append(f.image.Manifests, preflight.Part{Digest: index.Digest, Size: int64(len(index.Body))})
	f.pinTag(mirror.ReferrersTag(subject), index.Digest)
}

func (f *attachments) addTagged(tag string) {
	if d := f.add(oci.Reference{Repo: f.attempt.job.Ref.Repo, Tag: tag}); d != "" {
		f.pinTag(tag, d)
	}
}

// add returns the digest of an attachment, or "" if it is absent or cannot be pulled.
func (f *attachments) add(ref oci.Reference) oci.Digest {
	attached := f.checker.Walk(f.attempt.ctx, ref)
	switch {
	case attached.Failure == nil:
		f.image.Manifests = append(f.image.Manifests, attached.Manifests...)
		f.image.Blobs = append(f.image.Blobs, attached.Blobs...)
		return attached.Digest
	case !attached.Failure.Verdict.Broken():
		f.inconclusive = attached.Failure
	case attached.Digest != "":
		f.warn("a referrer is broken: " + attached.Failure.Detail)
	}
	return ""
}

func (f *attachments) pinTag(tag string, d oci.Digest) {
	f.tags = append(f.tags, storage.PinnedTag{TagName: f.repo.TagName(tag), Digest: d})
}

func (f *attachments) warn(text string) { f.image.Warnings = append(f.image.Warnings, text) }
