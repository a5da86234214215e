package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
)

// Stream reads part of a blob, and resumes by Range when the connection breaks,
// stalls or trickles. It does not verify the bytes.
type Stream struct {
	// Size is that of the whole blob, or [UnknownSize].
	Size int64
	// RangeIgnored is set if the upstream sends the blob from its start, whatever is asked.
	RangeIgnored bool

	ctx  context.Context
	blob *remoteBlob
	pos  int64
	end  atomic.Int64 // a download may bring it forward during a read
	role role
	conn *connection // nil between connections

	broken  error // why the last connection ended, or could not be made
	retries retries
	plain   bool // ranges have failed, and a plain GET is the last resort
}

// OpenBlob starts reading the bytes from start up to, but not including, end. ctx governs the
// reading too. The caller may be slow, so past its headers the stream does not count toward max-requests.
func (o *Origin) OpenBlob(ctx context.Context, repo oci.Repo, d oci.Digest, start, end int64) (*Stream, error) {
	blob := o.newRemoteBlob(repo, d, UnknownSize)
	blob.relayed = true
	return blob.open(ctx, span{start, end}, opening)
}

// ResumeBlob is OpenBlob for the rest of a response that is under way, which no back-off holds up.
// It connects at the first read.
func (o *Origin) ResumeBlob(ctx context.Context, repo oci.Repo, d oci.Digest, start int64) *Stream {
	blob := o.newRemoteBlob(repo, d, UnknownSize)
	blob.relayed = true
	return blob.newStream(retry.Never(ctx), span{start, ToEnd}, continuation)
}

func (b *remoteBlob) open(ctx context.Context, wanted span, r role) (*Stream, error) {
	s := b.newStream(ctx, wanted, r)
	if err := s.connect(); err != nil {
		return nil, err
	}
	s.ctx = retry.Never(s.ctx) // From now on it does its own waiting.
	return s, nil
}

func (b *remoteBlob) newStream(ctx context.Context, wanted span, r role) *Stream {
	s := &Stream{Size: UnknownSize, ctx: ctx, blob: b, pos: wanted.start, role: r}
	s.end.Store(wanted.end)
	return s
}

// moveTo makes the stream read another part. Its connection is kept if that part comes
// next, or if a new one would start at the beginning of the blob.
func (s *Stream) moveTo(wanted span) {
	if s.conn != nil && s.conn.ahead.start != wanted.start && !s.blob.preferred().avoidRanges.Load() {
		_ = s.Close()
	}
	s.pos = wanted.start
	s.end.Store(wanted.end)
	s.retries = retries{}
	s.broken = nil
}

// hasMore reports whether the stream's connection has bytes beyond those that were wanted.
func (s *Stream) hasMore() bool { return s.conn != nil && s.conn.reaches(s.conn.ahead.start) }

func (s *Stream) connect() error {
	conn, err := s.blob.connect(s.ctx, blobRequest{
		request: request{role: s.role},
		wanted:  span{s.pos, s.end.Load()},
		size:    s.Size,
		plain:   s.plain,
	})
	if err != nil {
		return err
	}
	s.conn = conn
	if s.role.isNew() {
		s.role = continuation
	}
	s.Size = max(s.Size, conn.size)
	s.RangeIgnored = conn.rangeIgnored
	return nil
}

// limit is where reading stops, or [UnknownSize].
func (s *Stream) limit() int64 {
	if end := s.end.Load(); end != ToEnd && (s.Size == UnknownSize || end < s.Size) {
		return end
	}
	return s.Size
}

func (s *Stream) Read(p []byte) (int, error) {
	for {
		if err := s.ready(); err != nil || len(p) == 0 {
			return 0, err
		}
		limit := s.limit()
		if limit != UnknownSize {
			p = p[:min(int64(len(p)), max(0, limit-s.pos))]
		}

		n, err := s.conn.readAt(p, s.pos)
		s.pos += int64(n)
		if n > 0 {
			s.retries = retries{}
		}

		ended := errors.Is(err, io.EOF)
		switch {
		case ended && limit == UnknownSize:
			s.Size = s.conn.ahead.start
		case ended && s.conn.reaches(s.pos) && s.pos < limit:
			host := s.conn.source.endpoint.api.Host
			s.drop(oci.Errorf(oci.Unreachable, "%s ended the blob at byte %d of %d", host, s.pos, limit))
		case err != nil && !ended:
			s.drop(err)
		}
		if n > 0 {
			return n, nil
		}
	}
}

// ready makes sure of a connection that has the next byte. At the end it returns [io.EOF].
func (s *Stream) ready() error {
	for {
		if limit := s.limit(); limit != UnknownSize && s.pos >= limit {
			return io.EOF
		}
		if s.conn != nil && s.conn.reaches(s.pos) {
			return nil
		}
		_ = s.Close()
		if err := s.resume(); err != nil {
			return fmt.Errorf("the download broke off at byte %d: %w", s.pos, err)
		}
	}
}

func (s *Stream) drop(cause error) {
	s.blob.noteBreak(s.ctx, s.conn, cause, s.retries.tries > 0)
	s.broken = cause
	_ = s.Close()
}

func (s *Stream) resume() error {
	// A range that fails on an extra connection is left to the download's main one.
	if s.role == extraRange {
		if s.broken != nil {
			return s.broken
		}
		return s.connect()
	}
	for connectFailed := false; ; connectFailed = true {
		if !s.retries.await(s.ctx, s.broken) {
			if !connectFailed || !s.plainGETMayHelp() {
				return cmp.Or(context.Cause(s.ctx), s.broken)
			}
			s.plain = true
		}
		s.broken = s.connect()
		if s.broken == nil {
			return nil
		}
	}
}

// plainGETMayHelp reports whether the last failure could be that of a Range header.
func (s *Stream) plainGETMayHelp() bool {
	kind := oci.KindOf(s.broken)
	return !s.plain && s.ctx.Err() == nil && kind != oci.Timeout && kind != oci.RateLimited
}

// Close ends the connection.
func (s *Stream) Close() error {
	if s.conn != nil {
		s.conn.close()
		s.conn = nil
	}
	return nil
}
