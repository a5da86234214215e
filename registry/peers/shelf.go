package peers

import (
	"context"
	"io/fs"
	"math"
	"sync/atomic"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

const (
	probeEvery = 10 * time.Second
	uploaders  = 2
	maxWaiting = 10_000
	// The object store is swept this often, and whenever a replica has uploaded one part in sweepFraction of its limit.
	sweepEvery    = 10 * time.Minute
	sweepFraction = 20
)

// shelf is this replica's work on the object store.
type shelf struct {
	waiting   chan upload
	uploads   flight.Group[oci.Digest, struct{}]
	unswept   atomic.Int64
	used      atomic.Int64
	nextSweep time.Time
}

type upload struct {
	digest  oci.Digest
	holding storage.Holding
}

func (f *Fleet) startShelf(ctx context.Context) {
	for range uploaders {
		f.owner.Go(ctx, func(ctx context.Context) {
			background.Restarting(ctx, func() { f.keepUploading(ctx) })
		})
	}
	var probed time.Time
	f.every(ctx, time.Second, func(ctx context.Context) {
		if f.Bucket.Err() != nil || time.Since(probed) > probeEvery {
			probed = time.Now()
			_ = f.Bucket.Probe(ctx, 5*time.Second) // It logs the changes.
		}
	})
	f.every(ctx, time.Second, f.sweepIfDue)
}

// Keep implements [mirror.Fleet]. What does not fit in the queue is only cache, or is shelved by its list.
func (f *Fleet) Keep(d oci.Digest, h storage.Holding) {
	select {
	case f.shelf.waiting <- upload{d, h}:
	default:
	}
}

func (f *Fleet) keepUploading(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case u := <-f.shelf.waiting:
			if fill := f.Store.Filling(u.digest); fill != nil {
				_, _ = fill.Await(ctx, math.MaxInt64) // If it fails, there is nothing to upload.
			}
			pause.Until(ctx, time.Second, func() bool { return f.Bucket.Err() == nil })
			if f.put(ctx, u.digest, u.holding.Repo, u.holding.Role()) != nil && f.Bucket.Err() != nil {
				f.Keep(u.digest, u.holding)
			}
		}
	}
}

// put uploads stored content with the holding that the store has of it now.
func (f *Fleet) put(ctx context.Context, d oci.Digest, repo oci.Repo, role storage.Role) error {
	h, held := f.Store.PeekHolding(repo, d, role)
	if !held {
		return fs.ErrNotExist
	}
	if err := f.shareUpload(ctx, d); err != nil {
		return err
	}
	return f.Bucket.Hold(ctx, d, h)
}

// shareUpload waits for the upload of d that is under way, or else for a new one.
func (f *Fleet) shareUpload(ctx context.Context, d oci.Digest) error {
	if err := f.Bucket.Err(); err != nil {
		return err
	}
	ctx, cancel := f.Bucket.WhileUp(ctx)
	defer cancel()
	call := f.shelf.uploads.Join(ctx, f.owner, d, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, f.upload(ctx, d)
	})
	_, err := call.Wait(ctx)
	return err
}

func (f *Fleet) upload(ctx context.Context, d oci.Digest) error {
	file, err := f.Store.Read(d)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // Only read.
	if f.Redis.Up() {
		// Replicas get a blob at the same moment, and one upload is enough.
		key := "upload:" + string(d)
		pause.Until(ctx, leasePoll, func() bool { return f.takes(ctx, key, leaseLife) || !f.Redis.Up() })
		defer f.renew(ctx, key, func() bool { return true })()
	}
	wrote, err := f.Bucket.Write(ctx, d, file, file.Size)
	if wrote {
		f.shelf.unswept.Add(file.Size)
	}
	return err
}

func (f *Fleet) takes(ctx context.Context, key string, life time.Duration) bool {
	lease, _ := f.Redis.Claim(ctx, key, f.Self, "", life)
	return lease.Holder == f.Self
}

// Upload makes sure that the object store has stored content for repo. A blob may then leave the local disk although it is pinned.
func (f *Fleet) Upload(ctx context.Context, repo oci.Repo, d oci.Digest, role storage.Role) (err error) {
	own, _ := f.Store.PeekHolding(repo, d, role)
	item, _ := f.Store.Peek(d)
	want := mirror.Want{Repo: repo, Digest: d, Role: role, Accept: func(h storage.Holding) bool { return h.Repo == repo && (h.Open || !own.Open) }}
	if c := f.Shelved(ctx, want); c == nil || c.Size != item.Size {
		err = f.put(ctx, d, repo, role)
	}
	f.Store.SetUploaded(d, err == nil && role == storage.AsBlob && !f.avoids(fromBucket, d))
	return err
}

// repair replaces an object whose bytes are wrong. If there is no local copy yet, its download does that.
func (f *Fleet) repair(ctx context.Context, d oci.Digest) {
	if _, err := f.Bucket.Verify(ctx, d); err != nil {
		return
	}
	// An upload under way may have taken the deleted object for a good one, so those below must not join it.
	_ = f.shareUpload(ctx, d)
	f.avoided.Remove(copyKey{fromBucket, d})
	for _, h := range f.Store.Holdings(d) {
		f.Keep(d, h)
	}
}

func (f *Fleet) sweepIfDue(ctx context.Context) {
	due := f.shelf.unswept.Load() > f.BucketLimit/sweepFraction
	if time.Now().After(f.shelf.nextSweep) && f.Bucket.Err() == nil {
		f.shelf.nextSweep = time.Now().Add(sweepEvery)
		due = due || f.Redis == nil || f.takes(ctx, "swept", sweepEvery+time.Minute)
	}
	if !due || f.Bucket.Err() != nil || f.Redis != nil && !f.takes(ctx, "sweep", leaseLife) {
		return
	}
	defer f.renew(ctx, "sweep", func() bool { return true })()
	f.shelf.unswept.Store(0)
	used, err := f.Bucket.Sweep(ctx, f.BucketLimit, f.Store.Pinned)
	if err != nil {
		return
	}
	f.shelf.used.Store(used)
	if used > f.BucketLimit {
		f.Log.Warn("the object store is over its size limit, because what is left is pinned", "used", used, "limit", f.BucketLimit)
	}
}
