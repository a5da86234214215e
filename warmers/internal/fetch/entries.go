package fetch

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/preflight"
)

const (
	entriesAtOnce   = 4
	maxOtherEntries = 512
)

// otherEntries gathers what an image's indexes list beside the wanted platforms. Some clients read
// all of that whatever they run, as ctr does: each manifest and its config. With every platform
// wanted, the entries that are left are attestations, and skopeo copy --all reads their layers too.
type otherEntries struct {
	attempt *Attempt
	// mayAsk is false where a manifest costs pull quota. Only what is cached is then kept.
	mayAsk, withLayers bool

	mu           sync.Mutex
	found        preflight.Image
	broken       []*preflight.Failure
	inconclusive *preflight.Failure
}

// addOtherEntries adds those entries to image. One that is broken upstream is only a warning,
// since the wanted platforms still pull. One that could not be asked for is a failure.
func (a *Attempt) addOtherEntries(repo mirror.Repo, image *preflight.Image) *preflight.Failure {
	everyPlatform := len(a.job.Options.Platforms) == 0
	o := &otherEntries{attempt: a, mayAsk: everyPlatform || !a.hasPullQuota(), withLayers: everyPlatform}
	seen := map[oci.Digest]bool{}
	for _, part := range image.Parts() {
		seen[part.Digest] = true
	}
	limit := len(seen) + maxOtherEntries
	for indexes := image.Manifests; len(indexes) > 0; {
		before := len(o.found.Manifests)
		var group background.Group
		group.SetLimit(entriesAtOnce)
		for _, entry := range a.entriesOf(repo, indexes) {
			if !seen[entry.Digest] && preflight.IsManifest(entry) && len(seen) < limit {
				seen[entry.Digest] = true
				group.Go(func() { o.add(entry) })
			}
		}
		group.Wait()
		indexes = o.found.Manifests[before:]
	}

	image.Manifests = append(image.Manifests, o.found.Manifests...)
	for _, blob := range o.found.Blobs {
		if !seen[blob.Digest] {
			seen[blob.Digest] = true
			image.Blobs = append(image.Blobs, blob)
		}
	}
	if len(o.broken) > 0 {
		first := slices.MinFunc(o.broken, func(a, b *preflight.Failure) int { return cmp.Compare(a.Detail, b.Detail) })
		image.Warnings = append(image.Warnings,
			fmt.Sprintf("%d other entries of its index cannot be pulled, such as: %s", len(o.broken), first.Detail))
	}
	return o.inconclusive
}

// hasPullQuota is true of Docker Hub even before it has stated a quota, which it may do only to some logins.
func (a *Attempt) hasPullQuota() bool {
	host := a.job.Ref.Repo.Host
	origin, err := a.fetcher.Upstreams.Origin(host)
	return host == oci.DockerHub || err == nil && origin.Quota() != nil
}

// entriesOf lists the entries of those manifests that are indexes.
func (a *Attempt) entriesOf(repo mirror.Repo, manifests []preflight.Part) (entries []oci.Descriptor) {
	for _, part := range manifests {
		m, _, _ := repo.Manifest(a.ctx, part.Digest) // Downloading the image reports a failure.
		links, _ := m.Links()                        // An opaque manifest has none.
		entries = append(entries, links.Manifests...)
	}
	return entries
}

func (o *otherEntries) add(entry oci.Descriptor) {
	view := o.attempt.view()
	var parts preflight.Image
	err := background.Catch(func() (err error) {
		// Once an entry is cached, a refresh asks nothing about it.
		parts, err = o.partsOf(view.Held(), entry)
		if err != nil && o.mayAsk {
			parts, err = o.partsOf(view.Confirmed(), entry)
		}
		return err
	})
	failure := preflight.Explain(err, "entry "+string(entry.Digest), preflight.ManifestUnknown)
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case failure == nil:
		o.found.Manifests = append(o.found.Manifests, parts.Manifests...)
		o.found.Blobs = append(o.found.Blobs, parts.Blobs...)
	case o.mayAsk && failure.Verdict.Broken():
		o.broken = append(o.broken, failure)
	case o.mayAsk:
		o.inconclusive = failure
	}
}

// partsOf confirms that source has all that is needed of an entry.
func (o *otherEntries) partsOf(source preflight.Source, entry oci.Descriptor) (parts preflight.Image, err error) {
	ctx, repo := o.attempt.ctx, o.attempt.job.Ref.Repo
	m, err := source.Manifest(ctx, oci.Reference{Repo: repo, Digest: entry.Digest})
	if err != nil {
		return parts, err
	}
	parts.Manifests = []preflight.Part{{Digest: m.Digest, Size: int64(len(m.Body))}}
	links, _ := m.Links() // An opaque manifest has none.
	if !o.withLayers {
		links.Layers = nil
	}
	for _, blob := range links.Blobs() {
		if len(blob.URLs) > 0 {
			continue
		}
		// Reading it from the upstream verifies and caches it.
		content, err := source.ReadBlob(ctx, repo, blob.Digest)
		if err != nil {
			return parts, err
		}
		_ = content.Close()
		parts.Blobs = append(parts.Blobs, preflight.Part{Digest: blob.Digest, Size: blob.Size})
	}
	return parts, nil
}
