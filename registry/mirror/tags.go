package mirror

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

const (
	maxTagChecks = 32 << 10
	// refusalTTL is short, because a tag that is missing now is often being pushed.
	refusalTTL = 2 * time.Second
)

// tagCheck is the upstream's last answer for a tag. It lives in memory only, so
// revalidating writes nothing to disk, and a restart revalidates everything.
type tagCheck struct {
	trustedUntil time.Time
	refusal      error
	// expired is when the tag was said to have changed, if no answer has come since.
	expired time.Time
}

// askTag gets the upstream's current answer for a tag, and keeps the manifest.
type askTag func(ctx context.Context, known bool) (oci.Manifest, error)

// Tagged returns the manifest that a tag names.
func (r Repo) Tagged(ctx context.Context, tag string) (oci.Manifest, Outcome, error) {
	return r.mutable(ctx, tag, func(ctx context.Context, known bool) (oci.Manifest, error) {
		return r.askForManifest(ctx, oci.Reference{Repo: r.name, Tag: tag}, known, r.origin.Manifest)
	})
}

// mutable answers for a name whose manifest can change upstream.
func (r Repo) mutable(ctx context.Context, tag string, ask askTag) (oci.Manifest, Outcome, error) {
	name := r.TagName(tag)
	// Read in the opposite order to revalidate's writes, so a fresh check never vouches for an old record.
	check, _ := r.mirror.tagChecks.Get(name)
	record := r.mirror.store.Tag(name)
	trusted := time.Now().Before(check.trustedUntil)
	if trusted && check.refusal != nil {
		return r.pinnedOr(record, Hit, check.refusal)
	}
	latest, haveLatest := r.heldManifest(record.Latest)
	// Until a moved tag is complete again, only an upstream that answers now can complete a pull of it.
	if trusted && haveLatest && (record.Whole == "" || record.Whole == record.Latest) {
		return latest, Hit, nil
	}
	fallback, haveFallback := r.heldManifest(record.Whole)
	if !haveFallback {
		fallback, haveFallback = latest, haveLatest
	}

	r.answerBy = r.deadline()
	if !haveFallback {
		record = r.recall(ctx, name, record)
		fallback, haveFallback = r.heldManifest(cmp.Or(record.Whole, record.Latest))
	}
	revalidate := func(ctx context.Context) (oci.Manifest, error) {
		return r.revalidate(ctx, name, ask, haveFallback)
	}
	call := share(forClient(ctx, haveFallback), r, &r.mirror.revalidations, name, revalidate)
	m, err := await(ctx, r, call, haveFallback)
	switch {
	case err == nil && haveLatest && m.Digest == latest.Digest:
		return m, Hit, nil
	case oci.Refused(err):
		return r.pinnedOr(record, Miss, err)
	case haveFallback && mayFallBack(ctx, err):
		if !errors.Is(err, upstream.ErrOffline) {
			r.mirror.log.Warn("serving a stale tag", "repo", r.name, "tag", tag, "digest", fallback.Digest, "cause", err)
		}
		return fallback, Stale, nil
	}
	return m, Miss, err
}

// ExpireTag ends the trust in a tag and in the repository's list of tags. If the tag is cached
// for all clients, it is checked in the background. Otherwise that is left to its next pull.
func (r Repo) ExpireTag(ctx context.Context, tag string) {
	for _, private := range []bool{false, true} {
		r.mirror.tagChecks.Add(storage.TagName{Repo: r.name, Tag: tag, Private: private}, tagCheck{expired: time.Now()})
		key := listKey{repo: r.name, private: private}
		if last, known := r.mirror.tagLists.Peek(key); known {
			r.mirror.tagLists.Add(key, tagList{tags: last.tags}) // It still serves in an outage.
		}
	}
	if r.mirror.store.Tag(r.TagName(tag)).Latest != "" {
		r.mirror.owner.Go(ctx, func(ctx context.Context) {
			_, _, err := r.Tagged(ctx, tag) // After a failure, the next pull asks again.
			if err == nil && !r.expiryOf(r.TagName(tag)).IsZero() {
				_, _, _ = r.Tagged(ctx, tag) // The first call joined one that began before the change.
			}
		})
	}
}

// TagConfirmed is when the upstream last said that it has a tag.
// It is zero if it has not since the start, or has refused the tag since.
func (m *Mirror) TagConfirmed(name storage.TagName) time.Time {
	check, _ := m.tagChecks.Peek(name)
	if check.refusal != nil || check.trustedUntil.IsZero() {
		return time.Time{}
	}
	return check.trustedUntil.Add(-m.tagTTL)
}

func (r Repo) expiryOf(name storage.TagName) time.Time {
	check, _ := r.mirror.tagChecks.Peek(name)
	return check.expired
}

// watchExpiry returns a function that reports whether the tag has been expired since this call.
func (r Repo) watchExpiry(name storage.TagName) func() bool {
	before := r.expiryOf(name)
	return func() bool { return r.expiryOf(name).After(before) }
}

// pinnedOr passes on an upstream's refusal, unless a pin keeps the tag alive.
func (r Repo) pinnedOr(record storage.Tag, outcome Outcome, refusal error) (oci.Manifest, Outcome, error) {
	if m, ok := r.heldManifest(record.Whole); ok {
		return m, Stale, nil
	}
	return oci.Manifest{}, outcome, refusal
}

func (r Repo) revalidate(ctx context.Context, name storage.TagName, ask askTag, known bool) (oci.Manifest, error) {
	began := time.Now()
	isOutdated := r.watchExpiry(name)
	m, trust, err := r.askOnce(ctx, name, ask, known)
	if err == nil {
		age := r.mirror.tagTTL - trust // of another replica's answer
		m, err = r.manifestToServe(ctx, name.Tag, m, began.Add(-age))
	}
	check := tagCheck{trustedUntil: time.Now().Add(trust)}
	// A client that has just lost its access must not take the tag from the others.
	if oci.Refused(err) && !r.private {
		check = tagCheck{trustedUntil: time.Now().Add(min(r.mirror.tagTTL, refusalTTL)), refusal: err}
	} else if err != nil {
		return m, err
	}
	// A refusal forgets the digest, or a later outage would bring the tag back.
	r.mirror.store.SetTag(name, m.Digest)
	if !isOutdated() {
		r.mirror.tagChecks.Add(name, check)
	}
	return m, err
}

// askOnce takes an answer that another replica has had, or else asks for all of them.
func (r Repo) askOnce(
	ctx context.Context, name storage.TagName, ask askTag, known bool,
) (m oci.Manifest, trust time.Duration, err error) {
	d, left, tell := r.mirror.fleet.ClaimTag(ctx, name, r.mirror.tagTTL)
	// A moved tag is served only while the upstream answers, and another replica's answer may be older than an outage.
	complete := r.mirror.store.Tag(name).Whole
	if complete == "" || complete == d {
		if m, ok := r.RecallManifest(ctx, d); ok {
			return m, left, nil
		}
	}
	isOutdated := r.watchExpiry(name)
	m, err = ask(ctx, known)
	if isOutdated() {
		tell("")
	} else {
		tell(m.Digest)
	}
	return m, r.mirror.tagTTL, err
}

// recall gets from the fleet something to fall back on, for a tag that this replica cannot answer.
func (r Repo) recall(ctx context.Context, name storage.TagName, own storage.Tag) storage.Tag {
	if !r.mirror.hasFleet {
		return own
	}
	ctx, cancel := context.WithTimeout(ctx, staleAfter)
	defer cancel()
	record, _ := r.mirror.recalls.Join(ctx, r.mirror.owner, name, func(ctx context.Context) (storage.Tag, error) {
		record := own
		if record.Whole == "" {
			record = r.mirror.fleet.RecallTag(ctx, name)
		}
		r.RecallManifest(ctx, cmp.Or(record.Whole, record.Latest))
		return record, nil
	}).Wait(ctx)
	return record
}
