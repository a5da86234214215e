package mirror

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"syscall"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

// UnknownSize is the size of a blob whose upstream states none, until it has arrived.
const UnknownSize = storage.UnknownSize

// found is a blob that the repository is known to have, or whose download from there is queued.
type found struct {
	size int64
	fill *storage.Fill // its download, if one is under way
	// guest is set if the download is another repository's, and cannot go on from this one.
	guest    bool
	uncached error // why the store cannot take it
}

// Blob opens a blob, starting or joining its download on a miss.
func (r Repo) Blob(ctx context.Context, d oci.Digest) (*Blob, error) {
	blob := &Blob{repo: r, digest: d, Outcome: Hit}
	if r.holdsBlob(d) {
		switch err := blob.openStored(); {
		case err == nil:
			return blob, nil
		case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
			return nil, oci.Errorf(oci.Overloaded, "reading a cached blob: %w", err)
		}
	}
	blob.Outcome = Miss
	blob.answerBy = r.deadline()
	if size, streaming := r.mirror.sharedStreams.size(r.streamKey(d)); streaming {
		blob.Size = size
		return blob, nil
	}
	ctx, cancel := context.WithDeadlineCause(ctx, blob.answerBy, r.tooSlow())
	defer cancel()

	r.mirror.prefetcher.clientsAsking.Add(1)
	defer r.mirror.prefetcher.clientsAsking.Add(-1)
	at, err := r.awaitFind(retry.ForClient(ctx), d, func(call *flight.Call[found]) (found, error) {
		return await(ctx, r, call, false)
	})
	if err != nil {
		return nil, err
	}
	blob.Size = at.size
	blob.guest = at.guest
	if at.fill != nil {
		blob.follower, err = at.fill.View()
		if err == nil {
			blob.fill = at.fill
			return blob, nil
		}
		if !errors.Is(err, fs.ErrNotExist) && !blob.canTakeOver(err) {
			return nil, err
		}
	}
	// Stored by now, or else it will be streamed through.
	if r.holdsBlob(d) {
		_ = blob.openStored()
	}
	return blob, nil
}

// StatBlob returns a blob's size, if it can without downloading it.
func (r Repo) StatBlob(ctx context.Context, d oci.Digest) (int64, Outcome, error) {
	if !r.holdsBlob(d) && !r.mirror.store.Reusable(d, r.reusable) {
		r.answerBy = r.deadline()
		stat := func(ctx context.Context) (int64, error) {
			if c := r.mirror.fleet.Find(ctx, r.certain(d, storage.AsBlob)); c != nil {
				return c.Size, nil
			}
			return r.origin.StatBlob(ctx, r.name, d)
		}
		call := share(retry.ForClient(ctx), r, &r.mirror.blobStats, r.key(d), stat)
		size, err := await(ctx, r, call, false)
		if err != nil || size != UnknownSize {
			return size, Miss, err
		}
	}
	blob, err := r.Blob(ctx, d)
	if err != nil {
		return 0, Miss, err
	}
	defer blob.Close()
	err = blob.AwaitSize(ctx)
	return blob.Size, blob.Outcome, err
}

func (r Repo) holdsBlob(d oci.Digest) bool {
	h, ok := r.mirror.store.Holding(r.name, d, storage.AsBlob)
	return ok && r.mayRead(h)
}

func (r Repo) hasOpenCopy(d oci.Digest) bool {
	_, ok := r.mirror.store.OpenHolding(d, storage.AsBlob)
	return ok
}

// storedSize checks the file as well as the record.
func (m *Mirror) storedSize(d oci.Digest) (int64, bool) {
	file, err := m.store.Read(d)
	if err != nil {
		return 0, false
	}
	return file.Size, file.Close() == nil
}

// awaitFind joins or starts the one find of a blob, and waits for it with wait.
func (r Repo) awaitFind(ctx context.Context, d oci.Digest, wait func(*flight.Call[found]) (found, error)) (found, error) {
	if r.prefetching != nil {
		return wait(share(ctx, r, &r.mirror.blobFinds, r.key(d), func(ctx context.Context) (found, error) {
			return asPrefetchResult(r.find(ctx, d))
		}))
	}
	for {
		call := share(ctx, r, &r.mirror.blobFinds, r.key(d), func(ctx context.Context) (found, error) {
			return r.find(ctx, d)
		})
		r.mirror.prefetcher.noteNeeded(d)
		if at, err := wait(call); !errors.Is(err, errPrefetchFailed) {
			return at, err
		}
	}
}

// findPatiently is awaitFind for work that has no deadline.
func (r Repo) findPatiently(ctx context.Context, d oci.Digest) (found, error) {
	return r.awaitFind(ctx, d, func(call *flight.Call[found]) (found, error) { return call.Wait(ctx) })
}

// find gives the repository a holding of the blob by the cheapest way there is.
func (r Repo) find(ctx context.Context, d oci.Digest) (found, error) {
	// A fill becomes a file in one step, so looking in this order cannot miss both.
	fill := r.mirror.store.Filling(d)
	if fill != nil {
		if h, ok := fill.Holding(r.name, storage.AsBlob); ok && r.mayRead(h) {
			return r.join(fill), nil
		}
	}
	if r.holdsBlob(d) {
		if size, ok := r.mirror.storedSize(d); ok {
			return found{size: size}, nil
		}
	}
	// Another repository may have the bytes. For open ones, a manifest of this
	// repository is proof enough that it has them too; otherwise the upstream must say so.
	if r.mirror.named.Contains(r.key(d)) {
		if at, ok := r.adopt(d, isOpenBlob); ok {
			return at, nil
		}
	}
	if r.mirror.store.Reusable(d, r.reusable) {
		// Where the fleet has a holding, the upstream has said so before.
		if r.mirror.fleet.Find(ctx, r.own(d)) == nil {
			if _, err := r.origin.StatBlob(ctx, r.name, d); err != nil {
				return found{}, err
			}
		}
		if at, ok := r.adopt(d, r.reusable); ok {
			return at, nil
		}
	}
	return r.download(ctx, d)
}

func (r Repo) join(fill *storage.Fill) found {
	return found{size: fill.Size(), fill: fill, guest: !r.mirror.transfers.offerSource(fill, r)}
}

func isOpenBlob(h storage.Holding) bool { return h.Open && h.Role() == storage.AsBlob }

// reusable accepts the holdings whose bytes this repository may have once its
// upstream confirms them. Another upstream's answer about private bytes proves nothing.
func (r Repo) reusable(h storage.Holding) bool {
	return isOpenBlob(h) || h.Role() == storage.AsBlob && h.Repo.Host == r.name.Host
}

// adopt adds this repository's holding to bytes that are stored or arriving.
func (r Repo) adopt(d oci.Digest, accept func(storage.Holding) bool) (found, bool) {
	fill, ok := r.mirror.store.Reuse(d, r.holding(""), accept)
	if !ok {
		return found{}, false
	}
	r.mirror.fleet.Keep(d, r.holding(""))
	if fill != nil {
		return r.join(fill), true
	}
	size, ok := r.mirror.storedSize(d)
	return found{size: size}, ok
}

// progressStep is how often Fetch tells how far it has come.
const progressStep = 128 << 10

// Fetch brings a blob into the store, by the same download as any pull of it,
// leaving most of the upstream's connections to live pulls. progress gets the
// number of bytes that have arrived.
func (r Repo) Fetch(ctx context.Context, d oci.Digest, progress func(int64)) error {
	if !r.hasOpenCopy(d) && r.mirror.store.Filling(d) == nil {
		done, err := r.origin.QueueDownload(ctx)
		if err != nil {
			return err
		}
		defer done()
	}
	return r.fetch(ctx, d, progress)
}

func (r Repo) fetch(ctx context.Context, d oci.Digest, progress func(int64)) error {
	const maxFills = 3
	for fills := 1; ; fills++ {
		at, err := r.findPatiently(ctx, d)
		if err != nil || at.fill == nil {
			return cmp.Or(err, at.uncached)
		}
		err = awaitCommit(ctx, at, progress)
		// Another repository's failure is not this one's.
		if err == nil || !at.guest || fills == maxFills || ctx.Err() != nil {
			return err
		}
	}
}

func awaitCommit(ctx context.Context, at found, progress func(int64)) (err error) {
	var now storage.Progress
	for !now.Committed {
		if at.guest {
			now, err = awaitAsGuest(ctx, at.fill, now.Readable, guestFetchTimeout)
		} else {
			now, err = at.fill.Await(ctx, now.Readable+progressStep)
		}
		if err != nil {
			return err
		}
		progress(now.Readable)
	}
	return nil
}
