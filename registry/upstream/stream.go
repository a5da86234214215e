package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
)

// ToEnd as the end of a range stands for the end of the blob.
const ToEnd = -1

// A download ends once it has brought nothing for so many tries and for so
// long, which is enough for a registry to restart.
const (
	minFruitlessTries = 3
	resumeFor         = 10 * time.Second
)

// Stream reads part of a blob, and resumes by Range when the connection breaks
// or stalls. It does not verify the bytes.
type Stream struct {
	// Size is that of the whole blob, or [UnknownSize].
	Size int64
	// RangeIgnored is set if the upstream sends the blob from its start, whatever is asked.
	RangeIgnored bool

	ctx       context.Context
	origin    *Origin
	labels    metric.MeasurementOption
	request   request
	pos, end  int64
	body      io.ReadCloser // nil between connections
	broken    error
	fruitless int
	giveUpAt  time.Time
	pause     backoff.ExponentialBackOff
}

// OpenBlob starts reading the bytes from start up to, but not including, end.
// ctx governs the reading too.
func (o *Origin) OpenBlob(ctx context.Context, repo oci.Repo, d oci.Digest, start, end int64) (*Stream, error) {
	s := o.newStream(ctx, repo, d, start, end)
	if err := s.connect(); err != nil {
		return nil, o.NoteFailure(ctx, err)
	}
	return s, nil
}

func (o *Origin) newStream(ctx context.Context, repo oci.Repo, d oci.Digest, start, end int64) *Stream {
	r := o.source(repo).newRequest(http.MethodGet, "blobs", string(d))
	r.bulk, r.signed = true, new(atomic.Pointer[url.URL])
	return &Stream{Size: UnknownSize, ctx: ctx, origin: o, labels: o.attributes(), request: r, pos: start, end: end}
}

// sibling is another part of the same blob.
func (s *Stream) sibling(start, end, size int64) *Stream {
	return &Stream{Size: size, ctx: s.ctx, origin: s.origin, labels: s.labels, request: s.request, pos: start, end: end}
}

func (s *Stream) connect() error {
	r := s.request
	r.created = time.Now()
	switch {
	case s.end != ToEnd:
		r.span = fmt.Sprintf("bytes=%d-%d", s.pos, s.end-1)
	case s.pos > 0:
		r.span = fmt.Sprintf("bytes=%d-", s.pos)
	}
	resp, err := s.request.endpoint.do(s.ctx, r)
	if err != nil {
		return err
	}
	start, size, err := extent(resp)
	if err == nil && (start > s.pos || size != s.Size && size != UnknownSize && s.Size != UnknownSize) {
		err = oci.Errorf(oci.Corrupt, "asked for byte %d of %d, %s sent byte %d of %d", s.pos, s.Size, resp.Request.URL.Host, start, size)
	}
	if err != nil {
		return errors.Join(err, resp.Body.Close())
	}
	s.Size, s.RangeIgnored = max(s.Size, size), r.span != "" && resp.StatusCode != http.StatusPartialContent
	s.body = &skippingBody{ReadCloser: resp.Body, skip: s.pos - start, stream: s}
	return nil
}

// skippingBody drops what an upstream that ignores Range sends again.
type skippingBody struct {
	io.ReadCloser
	skip   int64
	stream *Stream
}

func (b *skippingBody) Read(p []byte) (int, error) {
	for b.skip > 0 && len(p) > 0 {
		n, err := b.metered(p[:min(int64(len(p)), b.skip)])
		if b.skip -= int64(n); err != nil {
			return 0, err
		}
	}
	return b.metered(p)
}

// metered counts what it reads, and keeps it within the origin's bandwidth.
func (b *skippingBody) metered(p []byte) (int, error) {
	s, limit := b.stream, b.stream.origin.bandwidth
	if limit != nil {
		p = p[:min(len(p), limit.Burst())]
	}
	n, err := b.ReadCloser.Read(p)
	s.origin.set.metrics.countBytes(s.ctx, n, s.labels)
	if limit != nil {
		_ = limit.WaitN(s.ctx, n) // If the context has ended, the next read says so.
	}
	return n, err
}

// limit is where reading stops, or [UnknownSize].
func (s *Stream) limit() int64 {
	if s.end != ToEnd && (s.Size == UnknownSize || s.end < s.Size) {
		return s.end
	}
	return s.Size
}

func (s *Stream) Read(p []byte) (int, error) {
	for {
		limit := s.limit()
		if limit != UnknownSize {
			if s.pos >= limit {
				return 0, io.EOF
			}
			p = p[:min(int64(len(p)), limit-s.pos)]
		}
		if s.body == nil {
			if err := s.resume(); err != nil {
				return 0, err
			}
			continue
		}
		n, err := s.body.Read(p)
		if s.pos += int64(n); n > 0 {
			s.fruitless = 0
		}
		switch {
		case errors.Is(err, io.EOF) && limit == UnknownSize:
			return n, io.EOF
		case errors.Is(err, io.EOF) && s.pos < limit:
			s.drop(oci.Errorf(oci.Unreachable, "%s ended the blob at byte %d of %d", s.request.url.Host, s.pos, limit))
		case err != nil && !errors.Is(err, io.EOF):
			s.drop(err)
		}
		if n > 0 || len(p) == 0 {
			return n, nil
		}
	}
}

func (s *Stream) drop(cause error) {
	_ = s.Close()
	s.broken = s.origin.NoteFailure(s.ctx, cause)
}

func (s *Stream) resume() error {
	for ; s.fruitless < minFruitlessTries || time.Now().Before(s.giveUpAt); s.fruitless++ {
		if s.fruitless == 0 {
			s.pause = backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, RandomizationFactor: 0.3, Multiplier: 3, MaxInterval: time.Second}
			s.giveUpAt = time.Now().Add(min(resumeFor, s.origin.set.config.StallTimeout))
		} else if !pause.For(s.ctx, s.pause.NextBackOff()) {
			return context.Cause(s.ctx)
		}
		err := s.connect()
		if err == nil {
			s.fruitless++
			return nil
		}
		s.broken = s.origin.NoteFailure(s.ctx, err)
		if s.ctx.Err() != nil {
			break
		}
		if kind := oci.KindOf(err); kind == oci.Overloaded {
			s.fruitless = -1 // Our own queue is no reason to lose a download.
		} else if !transient(err) && kind != oci.Timeout && (kind != oci.RateLimited || oci.RetryAt(err).After(s.giveUpAt)) {
			break
		}
	}
	return fmt.Errorf("the download broke off at byte %d: %w", s.pos, s.broken)
}

// Close ends the connection.
func (s *Stream) Close() error {
	body := s.body
	if s.body = nil; body == nil {
		return nil
	}
	return body.Close()
}
