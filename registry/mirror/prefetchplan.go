package mirror

import (
	"context"

	"github.com/dustin/go-humanize"

	"github.com/larder/larder/registry/oci"
)

// maxPlanned bounds the blobs that wait to be prefetched.
const maxPlanned = 4096

// lacks reports whether a blob is neither here nor on its way.
func (r Repo) lacks(d oci.Digest) bool {
	return !r.holdsBlob(d) && !r.hasOpenCopy(d) && r.mirror.store.Filling(d) == nil
}

// plan chooses the blobs of an image to prefetch, beside the one that was asked for.
func (r Repo) plan(ctx context.Context, blobs []link, asked oci.Digest) (chosen []link) {
	p := r.mirror.prefetcher
	fits := r.mirror.store.FitsKeepingPins(sizesOf(blobs))
	left := p.limit
	var overLimit, noSpace int
	for _, blob := range blobs {
		// What is here counts too, or each further request would get a limit of its own.
		withinLimit := blob.size <= left
		if withinLimit {
			left -= blob.size
		}
		switch {
		case blob.digest == asked || !r.lacks(blob.digest):
		case !withinLimit:
			r.countPrefetch(ctx, "over-limit")
			overLimit++
		case !fits:
			r.countPrefetch(ctx, string(oci.NoSpace))
			noSpace++
		case p.addToPlan(r.key(blob.digest)):
			chosen = append(chosen, blob)
		}
	}
	if overLimit+noSpace > 0 {
		r.mirror.log.Info("some blobs of an image are not prefetched",
			"repo", r.name, "asked", asked, "over-limit", overLimit, "no-space", noSpace,
			"limit", humanize.IBytes(uint64(p.limit)))
	}
	return chosen
}

func sizesOf(blobs []link) map[oci.Digest]int64 {
	sizes := make(map[oci.Digest]int64, len(blobs))
	for _, blob := range blobs {
		sizes[blob.digest] = blob.size
	}
	return sizes
}

func (p *prefetcher) addToPlan(key contentKey) (added bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.planned[key] || len(p.planned) >= maxPlanned {
		return false
	}
	p.planned[key] = true
	return true
}

func (p *prefetcher) unplan(r Repo, blobs []link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, blob := range blobs {
		delete(p.planned, r.key(blob.digest))
	}
}
