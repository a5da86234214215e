package peers

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers/internal/calls"
	"github.com/larder/larder/registry/peers/internal/members"
	"github.com/larder/larder/storage"
)

const (
	// holderTimeout is how long a lease's holder may take to start. Its upstream may hang where ours would not.
	holderTimeout = 5 * time.Second

	// While one replica asks the upstream for a tag, the others wait up to tagTimeout for its answer.
	tagTimeout = time.Second
	tagPoll    = 20 * time.Millisecond
)

func downloadKey(d oci.Digest) string { return "download:" + string(d) }

// Claim implements [mirror.Fleet]. Only the lease's holder is followed, and it
// reads only complete copies or the upstream, so replicas never wait in a circle.
func (f *Fleet) Claim(ctx context.Context, want mirror.Want) (*mirror.Copy, func()) {
	giveUp := time.Now().Add(holderTimeout)
	for {
		holder, release := f.lease(ctx, want.Digest)
		if holder == f.Self {
			return f.Find(ctx, want), release
		}

		var answered bool
		if !f.avoids(holder, want.Digest) && f.members.FailingFor(holder) == 0 {
			var c *mirror.Copy
			waiting, cancel := context.WithDeadline(ctx, giveUp)
			c, answered = f.ask(waiting, holder, want, true)
			cancel()
			if c != nil {
				return c, release
			}
		}

		// A holder that lives, and that this replica cannot use, is not worth waiting for.
		unusable := answered || f.members.FailingFor(holder) > members.Life
		if unusable || time.Now().After(giveUp) || !pause.For(ctx, members.LeasePoll) {
			return f.Find(ctx, want), release
		}
	}
}

// lease returns who is to download d. Without Redis that is this replica.
func (f *Fleet) lease(ctx context.Context, d oci.Digest) (holder string, release func()) {
	f.addClaim(d, +1) // First, so that a replica that sees the lease finds the claim.
	lease, err := f.Redis.Claim(ctx, downloadKey(d), f.Self, "", members.LeaseLife)
	if err == nil && lease.Holder != f.Self {
		f.addClaim(d, -1)
		return lease.Holder, func() {}
	}
	stop := f.leases.Renew(ctx, downloadKey(d), func() bool { return f.addClaim(d, -1) == 0 })
	return f.Self, stop
}

func (f *Fleet) addClaim(d oci.Digest, n int) (left int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.claims[d] += n
	if f.claims[d] == 0 {
		delete(f.claims, d)
	}
	return f.claims[d]
}

func (f *Fleet) claimed(d oci.Digest) bool { return f.addClaim(d, 0) > 0 }

func tagKey(name storage.TagName) string {
	return fmt.Sprint("tag:", name.Repo, ":", name.Tag, ":", name.Private)
}

// ClaimTag implements [mirror.Fleet]. The key holds the asker's URL, and then the digest.
func (f *Fleet) ClaimTag(
	ctx context.Context, name storage.TagName, ttl time.Duration,
) (oci.Digest, time.Duration, func(oci.Digest)) {
	if ttl <= 0 {
		return "", 0, func(oci.Digest) {}
	}
	tell := func(d oci.Digest) {
		if d == "" {
			f.Redis.Release(ctx, tagKey(name), "")
		} else {
			_ = f.Redis.Seize(ctx, tagKey(name), string(d), ttl) // The others can ask for themselves.
		}
	}
	giveUp := time.Now().Add(tagTimeout)
	for {
		lease, err := f.Redis.Claim(ctx, tagKey(name), f.Self, "", tagTimeout)
		if d, malformed := oci.ParseDigest(lease.Holder); malformed == nil {
			return d, min(lease.Left, ttl), tell
		}
		if err != nil || lease.Holder == f.Self || time.Now().After(giveUp) || !pause.For(ctx, tagPoll) {
			return "", 0, tell
		}
	}
}

// ForgetTag makes every replica's next revalidation of a tag go to the upstream.
func (f *Fleet) ForgetTag(ctx context.Context, repo oci.Repo, tag string) {
	for _, private := range []bool{false, true} {
		f.Redis.Release(ctx, tagKey(storage.TagName{Repo: repo, Tag: tag, Private: private}), "")
	}
}

var tagCall = Call[storage.TagName, storage.Tag]("tag")

// RecallTag implements [mirror.Fleet].
func (f *Fleet) RecallTag(ctx context.Context, name storage.TagName) (record storage.Tag) {
	for _, theirs := range tagCall.AskAll(ctx, f, calls.Timeout, name) {
		record.Whole = cmp.Or(record.Whole, theirs.Whole)
		record.Latest = cmp.Or(record.Latest, theirs.Latest)
	}
	if record.Whole == "" {
		pins, _ := f.ObjectStore().Pins(ctx) // There are none while it is down.
		record.Whole = pins.Tags[name]
	}
	return record
}
