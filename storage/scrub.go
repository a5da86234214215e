package storage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
)

// Verification is the outcome of hashing the whole store.
type Verification struct {
	Files   int          `json:"files"`
	Bytes   int64        `json:"bytes"`
	Damaged []oci.Digest `json:"damaged"`
}

// Verify hashes every file, and drops those that no longer match their digest.
func (s *Store) Verify(ctx context.Context) (Verification, error) {
	result := Verification{Damaged: []oci.Digest{}}
	for _, d := range s.digests() {
		if ctx.Err() != nil {
			return result, context.Cause(ctx)
		}
		item, stored := s.Peek(d)
		if !stored {
			continue
		}
		valid, err := s.VerifyFile(ctx, d)
		if err != nil {
			return result, err
		}
		result.Files++
		result.Bytes += item.Size
		if !valid {
			result.Damaged = append(result.Damaged, d)
		}
	}
	return result, nil
}

// VerifyFile hashes one file, and drops it if it no longer matches.
func (s *Store) VerifyFile(ctx context.Context, d oci.Digest) (valid bool, err error) {
	return s.verifyFile(ctx, d, rate.NewLimiter(rate.Inf, 0))
}

func (s *Store) verifyFile(ctx context.Context, d oci.Digest, limit *rate.Limiter) (valid bool, err error) {
	file, err := s.Read(d)
	if errors.Is(err, fs.ErrNotExist) {
		return err == errNotStored, nil //nolint:errorlint // Evicted a moment ago, as opposed to found missing.
	}
	if err != nil {
		return false, err
	}
	defer file.Close() //nolint:errcheck // Only read.
	digester := d.Algorithm().Digester()
	_, err = io.Copy(pacedHash{hash: digester.Hash(), ctx: ctx, store: s, limit: limit}, file)
	if ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	if err == nil && digester.Digest() != d {
		err = fmt.Errorf("its bytes hash to %s", digester.Digest())
	}
	if err != nil {
		file.Discard(err)
	}
	return err == nil, nil
}

// scrubPlace records how far a pass has come, so that it goes on after a restart.
type scrubPlace struct {
	Started time.Time  `json:"started"`
	After   oci.Digest `json:"after,omitempty"` // empty between passes
}

const (
	scrubKind      = "scrub"
	scrubSaveEvery = time.Minute
	scrubStep      = 32 << 10 // what io.Copy reads at once
)

// Scrub hashes every file once in each interval, reading at most perSecond bytes a second, until ctx ends.
func (s *Store) Scrub(ctx context.Context, interval time.Duration, perSecond int64) {
	var place scrubPlace
	saved, _ := s.Documents(scrubKind)
	_ = json.Unmarshal(saved["place"], &place) // With no record, a pass is due.

	limit := rate.NewLimiter(rate.Limit(perSecond), scrubStep)
	for {
		if place.After == "" {
			untilDue := min(interval, time.Until(place.Started.Add(interval)))
			if !pause.For(ctx, untilDue) {
				return
			}
			place.Started = time.Now()
		}
		if !s.scrubFrom(ctx, place, limit) {
			return
		}
		place.After = ""
		s.saveScrubPlace(place)
	}
}

// scrubFrom hashes the files after a place, and reports whether it reached the end.
func (s *Store) scrubFrom(ctx context.Context, place scrubPlace, limit *rate.Limiter) (finished bool) {
	savedAt := time.Now()
	for _, d := range s.digests() {
		if d <= place.After {
			continue
		}
		_, _ = s.verifyFile(ctx, d, limit) // What cannot be opened now is tried in the next pass.
		if ctx.Err() != nil {
			if place.After != "" { // Otherwise it would read as a finished pass.
				s.saveScrubPlace(place)
			}
			return false
		}

		place.After = d
		if time.Since(savedAt) > scrubSaveEvery {
			savedAt = time.Now()
			s.saveScrubPlace(place)
		}
	}
	return true
}

func (s *Store) saveScrubPlace(place scrubPlace) {
	content, _ := json.Marshal(place)               // Strings and times always encode.
	_ = s.SaveDocument(scrubKind, "place", content) // A fault has been counted, and costs only some hashing.
}

func (s *Store) digests() []oci.Digest {
	digests := make([]oci.Digest, 0, s.Usage().Blobs)
	s.mu.Lock()
	for d := range scan(s, s.entries) {
		digests = append(digests, d)
	}
	s.mu.Unlock()
	slices.Sort(digests)
	return digests
}

// pacedHash counts what it hashes, and keeps to a limit.
type pacedHash struct {
	hash  io.Writer
	ctx   context.Context
	store *Store
	limit *rate.Limiter
}

func (h pacedHash) Write(p []byte) (int, error) {
	if h.limit.WaitN(h.ctx, min(len(p), scrubStep)) != nil {
		<-h.ctx.Done() // The wait would have outlasted it.
		return 0, h.ctx.Err()
	}
	h.store.mu.Lock()
	h.store.usage.VerifiedBytes += int64(len(p))
	h.store.mu.Unlock()
	return h.hash.Write(p)
}
