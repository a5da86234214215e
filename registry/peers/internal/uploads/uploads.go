// Package uploads does a replica's background work on the object store: uploads, probes and sweeps.
package uploads

import (
	"context"
	"io/fs"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers/internal/members"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

const (
	probeEvery   = 10 * time.Second
	probeTimeout = 5 * time.Second
	workers      = 2
	maxWaiting   = 10_000
	// The object store is swept this often, and whenever a replica has uploaded 1/sweepFraction of its limit.
	sweepEvery    = 10 * time.Minute
	sweepFraction = 20
)

// Config holds the dependencies and settings of an Uploader.
type Config struct {
	Store   *storage.Store
	Objects *shared.ObjectStore // If it is nil, every upload fails.
	Limit   int64
	Leases  members.Leases
	Owner   *flight.Owner
	Log     *slog.Logger
}

// Uploader copies stored content to the object store, and keeps that within its limit.
type Uploader struct {
	config  Config
	waiting chan job // nil with no object store
	running flight.Group[oci.Digest, struct{}]
	writers writers
	unswept atomic.Int64
	used    atomic.Int64

	// Each of these belongs to one loop.
	lastProbe, nextSweep time.Time
}

type job struct {
	digest  oci.Digest
	holding storage.Holding
}

// New returns an uploader that does no background work until [Uploader.Start].
func New(c Config) *Uploader {
	u := &Uploader{config: c}
	if c.Objects != nil {
		u.waiting = make(chan job, maxWaiting)
	}
	return u
}

// Start runs the background work until the owner is closed.
func (u *Uploader) Start(ctx context.Context) {
	loops := []func(context.Context){eachSecond(u.probeIfDue), eachSecond(u.sweepIfDue)}
	for range workers {
		loops = append(loops, u.work)
	}
	for _, loop := range loops {
		u.config.Owner.Go(ctx, func(ctx context.Context) {
			background.Restarting(ctx, func() { loop(ctx) })
		})
	}
}

func eachSecond(step func(context.Context)) (loop func(context.Context)) {
	return func(ctx context.Context) {
		for pause.For(ctx, time.Second) {
			background.Run(func() { step(ctx) })
		}
	}
}

// Waiting is the number of queued uploads.
func (u *Uploader) Waiting() int64 { return int64(len(u.waiting)) }

// Used is the size of the object store at this replica's last sweep.
func (u *Uploader) Used() int64 { return u.used.Load() }

func (u *Uploader) up() bool { return u.config.Objects.Err() == nil }

func (u *Uploader) probeIfDue(ctx context.Context) {
	if !u.up() || time.Since(u.lastProbe) > probeEvery {
		u.lastProbe = time.Now()
		_ = u.config.Objects.Probe(ctx, probeTimeout) // It logs the changes.
	}
}

// Queue uploads content in the background. What does not fit in the queue is only cache, or is uploaded by its list.
func (u *Uploader) Queue(d oci.Digest, h storage.Holding) {
	select {
	case u.waiting <- job{digest: d, holding: h}:
	default:
	}
}

func (u *Uploader) work(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-u.waiting:
			if fill := u.config.Store.Filling(next.digest); fill != nil {
				_, _ = fill.Await(ctx, math.MaxInt64) // If it fails, there is nothing to upload.
			}
			pause.Until(ctx, time.Second, u.up)
			err := u.Put(ctx, next.digest, next.holding.Repo, next.holding.Role())
			if err != nil && !u.up() {
				u.Queue(next.digest, next.holding)
			}
		}
	}
}

// Put uploads stored content with the holding that the store has of it now.
func (u *Uploader) Put(ctx context.Context, d oci.Digest, repo oci.Repo, role storage.Role) error {
	u.writers.enter(d)
	defer u.writers.leave(d)

	h, held := u.config.Store.PeekHolding(repo, d, role)
	if !held {
		return fs.ErrNotExist
	}
	if err := u.shareUpload(ctx, d); err != nil {
		return err
	}
	return u.config.Objects.Hold(ctx, d, h)
}

// shareUpload waits for the upload of d that is under way, or else for a new one. An outage ends the wait.
func (u *Uploader) shareUpload(ctx context.Context, d oci.Digest) error {
	if err := u.config.Objects.Err(); err != nil {
		return err
	}
	ctx, cancel := u.config.Objects.WhileUp(ctx)
	defer cancel()

	call := u.running.Join(ctx, u.config.Owner, d, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, u.upload(ctx, d)
	})
	_, err := call.Wait(ctx)
	return err
}

func always() bool { return true }

func (u *Uploader) upload(ctx context.Context, d oci.Digest) error {
	u.writers.enter(d)
	defer u.writers.leave(d)

	file, err := u.config.Store.Read(d)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // Only read.

	leases := u.config.Leases
	if leases.Redis.Up() {
		// Replicas get a blob at the same moment, and one upload is enough.
		key := "upload:" + string(d)
		pause.Until(ctx, members.LeasePoll, func() bool {
			return leases.Take(ctx, key, members.LeaseLife) || !leases.Redis.Up()
		})
		release := leases.Renew(ctx, key, always)
		defer release()
	}

	wrote, err := u.config.Objects.Write(ctx, d, file, file.Size)
	if wrote {
		u.unswept.Add(file.Size)
	}
	return err
}

// Repair replaces an object whose bytes are wrong, and calls checked once no wrong bytes are left.
// If there is no local copy yet, its download uploads it.
func (u *Uploader) Repair(ctx context.Context, d oci.Digest, checked func()) {
	if _, err := u.config.Objects.Verify(ctx, d); err != nil {
		return
	}
	// An upload under way may have taken the deleted object for a good one, so those below must not join it.
	_ = u.shareUpload(ctx, d)
	checked()
	for _, h := range u.config.Store.Holdings(d) {
		u.Queue(d, h)
	}
}

// take reports whether this replica gets a lease. One with no Redis always does.
func (u *Uploader) take(ctx context.Context, key string, life time.Duration) bool {
	return u.config.Leases.Redis == nil || u.config.Leases.Take(ctx, key, life)
}

func (u *Uploader) sweepIfDue(ctx context.Context) {
	if !u.up() {
		return
	}
	limit := u.config.Limit
	due := u.unswept.Load() > limit/sweepFraction
	if time.Now().After(u.nextSweep) {
		u.nextSweep = time.Now().Add(sweepEvery)
		due = due || u.take(ctx, "swept", sweepEvery+time.Minute)
	}
	if !due || !u.take(ctx, "sweep", members.LeaseLife) {
		return
	}
	release := u.config.Leases.Renew(ctx, "sweep", always)
	defer release()

	u.unswept.Store(0)
	used, err := u.config.Objects.Sweep(ctx, limit, u.config.Store.Pinned)
	if err != nil {
		return
	}
	u.used.Store(used)
	if used > limit {
		const message = "the object store is over its size limit, because what is left is pinned"
		u.config.Log.Warn(message, "used", used, "limit", limit)
	}
}
