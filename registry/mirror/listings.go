package mirror

import (
	"cmp"
	"context"
	"time"

	"github.com/larder/larder/registry/oci"
)

const maxTagLists = 64

type tagList struct {
	tags         []string
	trustedUntil time.Time
}

// Tags lists the repository's tags in order. The caller must not change the list.
func (r Repo) Tags(ctx context.Context) ([]string, Outcome, error) {
	key := listKey{repo: r.name, private: r.private}
	last, known := r.mirror.tagLists.Get(key)
	if time.Now().Before(last.trustedUntil) {
		return last.tags, Hit, nil
	}
	list := func(ctx context.Context) ([]string, error) {
		tags, err := r.origin.Tags(ctx, r.name)
		if err == nil {
			r.mirror.tagLists.Add(key, tagList{tags: tags, trustedUntil: time.Now().Add(r.mirror.tagTTL)})
		} else if oci.Refused(err) && !r.private { // One client's refusal is not the others'.
			r.mirror.tagLists.Remove(key)
		}
		return tags, err
	}
	call := share(forClient(ctx, known), r, &r.mirror.listings, key, list)
	tags, err := await(ctx, r, call, known)
	if known && mayFallBack(ctx, err) {
		return last.tags, Stale, nil
	}
	return tags, Miss, err
}

// Referrers returns the index of the manifests that refer to subject. It is kept
// like a tag, under a name that no tag can have, so it outlasts an outage too.
func (r Repo) Referrers(ctx context.Context, subject oci.Digest) (oci.Manifest, Outcome, error) {
	index, outcome, err := r.mutable(ctx, ReferrersTag(subject), func(ctx context.Context, _ bool) (oci.Manifest, error) {
		index, err := r.origin.Referrers(ctx, r.name, subject)
		if err == nil {
			r.keepManifest(index)
		}
		return index, err
	})
	// An upstream without the API keeps the same index under a tag, and cannot say so while it is down.
	if mayFallBack(ctx, err) {
		record := r.mirror.store.Tag(r.TagName(oci.FallbackTag(subject)))
		if m, ok := r.heldManifest(cmp.Or(record.Whole, record.Latest)); ok {
			return m, Stale, nil
		}
	}
	return index, outcome, err
}

// ReferrersTag is the name under which the store keeps the referrers of subject.
func ReferrersTag(subject oci.Digest) string { return "@referrers/" + string(subject) }
