package mirror

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
)

const (
	// A blob that would slow clients down waits until none is downloading, but at least for the
	// pull's own requests to arrive, and at most longestWait. It is given up after giveUpAfter.
	shortestWait = 100 * time.Millisecond
	longestWait  = 30 * time.Second
	giveUpAfter  = time.Hour
	// prefetchTries counts the tries at a blob that meets a rate limit.
	prefetchTries = 3
)

var errNoTurn = oci.Errorf(oci.Overloaded, "the upstream has had no room for it in %s", giveUpAfter)

// prefetchAll starts each blob in its turn, and tries again those that met a rate limit.
func (r Repo) prefetchAll(ctx context.Context, blobs []link) {
	for try := 1; len(blobs) > 0; try++ {
		var downloads background.Group
		limited := make(chan link, len(blobs))
		for blob, permit := range r.inTurn(ctx, blobs) {
			downloads.Go(func() {
				err := r.prefetch(ctx, blob, permit)
				switch {
				case err == nil:
					r.countPrefetch(ctx, "fetched")
				case oci.KindOf(err) == oci.RateLimited && try < prefetchTries:
					limited <- blob
				case ctx.Err() == nil && !errors.Is(err, errAnotherRepo):
					r.reportNotPrefetched(ctx, blob, err)
				}
			})
		}
		downloads.Wait()
		close(limited)

		blobs = nil
		for blob := range limited {
			blobs = append(blobs, blob)
		}
	}
}

// inTurn yields each blob that is still lacking when the upstream has room for it.
// The earliest goes first, but one that has to wait does not hold up a smaller one.
func (r Repo) inTurn(ctx context.Context, blobs []link) iter.Seq2[link, *upstream.Prefetch] {
	return func(yield func(link, *upstream.Prefetch) bool) {
		waiting := slices.Clone(blobs)
		for since := time.Now(); len(waiting) > 0 && time.Since(since) < giveUpAfter; {
			waited := time.Since(since)
			ignoreClients := waited > longestWait || waited > shortestWait && r.mirror.noClientWaits()
			i, permit := r.nextTurn(waiting, ignoreClients)
			if i < 0 {
				if !pause.For(ctx, min(max(waited/16, 5*time.Millisecond), time.Second)) {
					return
				}
				continue
			}

			blob := waiting[i]
			waiting = slices.Delete(waiting, i, i+1)
			if permit != nil {
				since = time.Now()
				if !yield(blob, permit) {
					return
				}
			}
		}
		for _, blob := range waiting {
			r.reportNotPrefetched(ctx, blob, errNoTurn)
		}
	}
}

// nextTurn finds a blob that need not wait any longer, or returns -1. There is no permit if it is no longer lacking.
func (r Repo) nextTurn(waiting []link, ignoreClients bool) (int, *upstream.Prefetch) {
	smallest := slices.Index(waiting, slices.MinFunc(waiting, func(a, b link) int { return cmp.Compare(a.size, b.size) }))
	for _, i := range []int{0, smallest} {
		if !r.lacks(waiting[i].digest) {
			return i, nil
		}
		if permit := r.origin.TryPrefetch(r.name, waiting[i].size, ignoreClients); permit != nil {
			return i, permit
		}
	}
	return -1, nil
}

func (m *Mirror) noClientWaits() bool {
	return m.prefetcher.clientsAsking.Load() == 0 && !m.store.AnyFollowed()
}
