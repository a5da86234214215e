// Package fanout lets several readers share one stream, through a window in memory.
package fanout

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"
)

const (
	// The window slides in steps, and at first stays put for gatherFor, so that more readers can join.
	step      = 1 << 20
	gatherFor = time.Second

	// Readers at the front wait for those at the back, for at most maxPatience. Each step wins some of that back.
	// So the slowest reader sets the pace down to 1 MiB/s, or down to 20 MiB/s once half of the readers wait for it.
	maxPatience      = 2 * time.Second
	creditPerStep    = time.Second
	creditIfHalfWait = 50 * time.Millisecond
)

// ErrLeftBehind says that a reader was too slow, and the window has moved on without it.
var ErrLeftBehind = errors.New("the shared stream has moved on")

// Stream is a source that is read once. Whichever reader is at the front reads more of it.
type Stream struct {
	source      io.Reader
	window      []byte // a ring, with the bytes from start to end
	gatherUntil time.Time

	mu         sync.Mutex
	changed    chan struct{} // closed and replaced when a waiting reader may go on
	readers    map[*Reader]struct{}
	start, end int64
	fetching   bool  // a reader is reading the source
	err        error // what the source ended with
	patience   time.Duration
	heldSince  time.Time // when a reader first found the window full; zero once it has moved
}

// New returns a stream with a window of the given size.
func New(source io.Reader, window int64) *Stream {
	return &Stream{
		source:      source,
		window:      make([]byte, window),
		gatherUntil: time.Now().Add(gatherFor),
		changed:     make(chan struct{}),
		readers:     map[*Reader]struct{}{},
		patience:    maxPatience,
	}
}

// Reader reads a stream from its first byte.
type Reader struct {
	stream *Stream
	ctx    context.Context
	pos    int64
}

// Join returns a new reader, or nil if it is too late for one. Ending ctx ends the reader's waiting.
func (s *Stream) Join(ctx context.Context) *Reader {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.joinable() {
		return nil
	}
	r := &Reader{stream: s, ctx: ctx}
	s.readers[r] = struct{}{}
	return r
}

// Joinable reports whether Join would return a reader now.
func (s *Stream) Joinable() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.joinable()
}

func (s *Stream) joinable() bool { return s.start == 0 && s.err == nil }

// Leave lets the others go on without the reader.
func (r *Reader) Leave() {
	s := r.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.readers, r)
	s.announce()
}

func (r *Reader) Read(p []byte) (int, error) {
	s := r.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case r.pos < s.start:
			return 0, ErrLeftBehind
		case r.pos < s.end:
			return r.copyTo(p), nil
		case s.err != nil:
			return 0, s.err
		case r.ctx.Err() != nil:
			return 0, context.Cause(r.ctx)
		case s.fetching:
			s.wait(r.ctx, nil)
		case s.end-s.start < int64(len(s.window)):
			s.fetch()
		default:
			if wait := s.slide(); wait > 0 {
				s.wait(r.ctx, time.After(wait))
			}
		}
	}
}

// The caller of each of the following holds s.mu.

func (r *Reader) copyTo(p []byte) int {
	s := r.stream
	n := copy(p, s.ring(r.pos, s.end))
	leavesLastStep := r.pos < s.start+step && r.pos+int64(n) >= s.start+step
	r.pos += int64(n)
	if leavesLastStep {
		s.announce()
	}
	return n
}

// ring returns the window's bytes between two positions, as far as they lie in one piece.
func (s *Stream) ring(from, to int64) []byte {
	size := int64(len(s.window))
	at := from % size
	return s.window[at:min(at+to-from, size)]
}

func (s *Stream) fetch() {
	free := s.ring(s.end, s.start+int64(len(s.window)))
	s.fetching = true
	s.mu.Unlock()
	n, err := s.source.Read(free)
	s.mu.Lock()

	s.fetching = false
	s.end += int64(n)
	s.err = err
	s.announce()
}

// slide moves the full window on by a step, or else returns how long to wait before trying again.
func (s *Stream) slide() (wait time.Duration) {
	if wait := time.Until(s.gatherUntil); wait > 0 {
		return wait
	}
	if s.heldSince.IsZero() {
		s.heldSince = time.Now()
	}

	var atBack, atFront, following int
	for r := range s.readers {
		switch {
		case r.pos < s.start:
			continue
		case r.pos < s.start+step:
			atBack++
		case r.pos == s.end:
			atFront++
		}
		following++
	}
	left := s.patience - time.Since(s.heldSince)
	if atBack > 0 && left > 0 {
		return left
	}

	credit := creditPerStep
	if 2*atFront >= following {
		credit = creditIfHalfWait
	}
	s.patience = min(max(left, 0)+credit, maxPatience)
	s.heldSince = time.Time{}
	s.start = min(s.start+step, s.end)
	s.announce()
	return 0
}

func (s *Stream) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *Stream) wait(ctx context.Context, timeout <-chan time.Time) {
	changed := s.changed
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-changed:
	case <-timeout:
	case <-ctx.Done():
	}
}
