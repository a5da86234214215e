package mirror

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

// transfers knows the transfer behind each fill, so that a repository that joins
// one can offer its own upstream as a source. Its zero value is ready for use.
type transfers struct {
	mu      sync.Mutex
	running map[*storage.Fill]*transfer
}

// start creates the transfer's fill. Whoever finds that fill finds the transfer too.
func (ts *transfers) start(t *transfer) (err error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	create := t.repo.mirror.store.Create
	if t.repo.prefetching != nil {
		create = t.repo.mirror.store.CreateKeepingPins
	}
	t.fill, err = create(t.digest, t.size, t.holding)
	if err != nil {
		return err
	}
	if ts.running == nil {
		ts.running = map[*storage.Fill]*transfer{}
	}
	ts.running[t.fill] = t
	return nil
}

func (ts *transfers) end(t *transfer) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	delete(ts.running, t.fill)
	close(t.ended)
}

// stopPrefetches ends the transfers that nobody has asked for, and waits until their room is free.
func (ts *transfers) stopPrefetches(ctx context.Context) {
	ts.mu.Lock()
	running := slices.Collect(maps.Values(ts.running))
	ts.mu.Unlock()

	prefetches := slices.DeleteFunc(running, func(t *transfer) bool { return t.repo.isNeeded() })
	for _, t := range prefetches {
		t.stop(oci.Errorf(oci.NoSpace, "its room in the cache went to a blob that was asked for"))
	}
	for _, t := range prefetches {
		select {
		case <-t.ended:
		case <-ctx.Done():
		}
	}
}

// offerSource reports whether a fill's download can go on from a repository that relies on it.
// It cannot from a private one: the bytes would go to everyone who follows
// the fill, and any upstream can start one under any digest.
func (ts *transfers) offerSource(fill *storage.Fill, r Repo) bool {
	ts.mu.Lock()
	t := ts.running[fill]
	ts.mu.Unlock()
	switch {
	case t == nil:
		return false
	case t.repo.name == r.name && t.repo.private == r.private:
		return true
	case r.private:
		return false
	}
	return t.others.add(r)
}

// otherSources are the repositories that have joined a transfer.
type otherSources struct {
	mu       sync.Mutex
	waiting  map[oci.Repo]Repo  // until there is a download
	download *upstream.Download // nil while the bytes come from a copy
}

func (o *otherSources) add(r Repo) (added bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.download != nil {
		return o.download.AddSource(r.origin, r.name)
	}
	if o.waiting == nil {
		o.waiting = map[oci.Repo]Repo{}
	}
	o.waiting[r.name] = r
	return true
}

// offerTo gives a download the repositories that have joined, now and later.
func (o *otherSources) offerTo(download *upstream.Download) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.download = download
	for _, r := range o.waiting {
		download.AddSource(r.origin, r.name)
	}
}

// A guest relies on a download that cannot go on from the guest's own repository. It gives up when
// guestStep takes longer than its timeout. A client then goes on by itself. A fetch
// needs the store, which has one fill for a digest, so it waits for a stalled one to fail.
const (
	guestStep         = 16 << 10
	guestTimeout      = 5 * time.Second
	guestFetchTimeout = 2 * time.Minute
)

func awaitAsGuest(ctx context.Context, fill *storage.Fill, pos int64, timeout time.Duration) (storage.Progress, error) {
	stalled := oci.Errorf(oci.Timeout, "another repository's download of the same blob has stalled")
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, stalled)
	defer cancel()
	return fill.Await(ctx, pos+guestStep)
}
