package pinning

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/semaphore"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/preflight"
)

// Space admits an image only if all of it will fit, so that several images cannot
// each take a part of the room and all fail.
type Space struct {
	store *storage.Store
	// uploads counts the bytes on their way to the object store, which cannot be evicted until they are there.
	uploads     *semaphore.Weighted
	uploadLimit int64

	mu     sync.Mutex
	claims map[*claim]bool
}

type claim struct{ parts []preflight.Part }

func newSpace(store *storage.Store) *Space {
	limit := store.Usage().Limit / 2
	return &Space{store: store, uploads: semaphore.NewWeighted(limit), uploadLimit: limit, claims: map[*claim]bool{}}
}

// Free is the room that pins could still take. Downloads for live pulls pass, and do not count.
func (s *Space) Free() int64 { return s.store.Usage().Pinnable() }

// FitsUnused reports whether a part can be stored without evicting anything.
func (s *Space) FitsUnused(part preflight.Part) bool {
	return s.store.Usage().Unused() >= storage.Footprint(part.Size)
}

// Missing returns the parts that are not on disk.
func (s *Space) Missing(parts []preflight.Part) []preflight.Part {
	return slices.DeleteFunc(slices.Clone(parts), func(part preflight.Part) bool {
		_, stored := s.store.Peek(part.Digest)
		return stored
	})
}

// Claim sets aside room for the missing parts, until release is called.
func (s *Space) Claim(parts []preflight.Part) (release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// This is read first, so that a blob which arrives from here on is never counted twice.
	free := s.Free()
	var promised []preflight.Part
	for other := range s.claims {
		promised = append(promised, s.Missing(other.parts)...)
	}
	promisedBytes := Footprint(promised)
	needed := Footprint(append(promised, s.Missing(parts)...)) - promisedBytes
	free = max(0, free-promisedBytes)
	if needed > free {
		return nil, oci.Errorf(oci.NoSpace, "%s", s.Shortfall(needed, free))
	}

	own := &claim{parts: parts}
	s.claims[own] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.claims, own)
	}, nil
}

// ClaimForUpload waits until a part may pass through the disk on its way to the object store.
func (s *Space) ClaimForUpload(ctx context.Context, part preflight.Part) (release func(), err error) {
	bytes := min(storage.Footprint(part.Size), s.uploadLimit)
	if err := s.uploads.Acquire(ctx, bytes); err != nil {
		return nil, err
	}
	return func() { s.uploads.Release(bytes) }, nil
}

// Shortfall says how much room is lacking, and why if it is not for the size limit.
func (s *Space) Shortfall(needed, free int64) string {
	text := fmt.Sprintf("%s (%d bytes) more are needed, and %s (%d bytes) are free of pins",
		humanize.IBytes(uint64(needed)), needed, humanize.IBytes(uint64(free)), free)
	if constraint := s.store.Usage().Constraint(); constraint != "" {
		text += "; " + constraint
	}
	return text
}

// Footprint is the room that parts take on disk, each digest once.
func Footprint(parts []preflight.Part) (total int64) {
	seen := map[oci.Digest]bool{}
	for _, part := range parts {
		if !seen[part.Digest] {
			seen[part.Digest] = true
			total += storage.Footprint(part.Size)
		}
	}
	return total
}
