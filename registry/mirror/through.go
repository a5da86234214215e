package mirror

import (
	"bufio"
	"context"
	"errors"
	"io"
	"time"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

const throughBuffer = 64 << 10

// connect opens this client's own stream, from a copy or else the upstream. Only the
// opening has a deadline, and none if that is zero.
func (b *Blob) connect(ctx context.Context, span Span, deadline time.Time) (err error) {
	ctx, opened := b.openingContext(ctx, deadline)
	defer opened()
	b.stream, err = b.openResuming(ctx, span)
	return err
}

// connectShared is connect for the whole blob. The clients that ask for it together share one stream.
func (b *Blob) connectShared(ctx context.Context, deadline time.Time) (err error) {
	ctx, opened := b.openingContext(ctx, deadline)
	defer opened()
	shared := b.repo.mirror.sharedStreams.join(ctx, b)
	if shared == nil {
		b.stream, err = b.openResuming(ctx, Span{End: ToEnd})
		return err
	}
	b.stream = shared
	return shared.awaitOpen()
}

// openingContext returns the context of b's stream. It ends at the deadline, unless opened is called first.
func (b *Blob) openingContext(ctx context.Context, deadline time.Time) (_ context.Context, opened func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	b.cancel = cancel
	if deadline.IsZero() {
		return ctx, func() {}
	}
	late := time.AfterFunc(time.Until(deadline), func() { cancel(b.repo.tooSlow()) })
	return ctx, func() { late.Stop() }
}

func (b *Blob) openResuming(ctx context.Context, span Span) (io.ReadCloser, error) {
	body, err := b.openSource(retry.ForClient(ctx), span)
	if err != nil {
		return nil, err
	}
	return &resuming{ReadCloser: body, ctx: ctx, blob: b, rest: span}, nil
}

func (b *Blob) openSource(ctx context.Context, span Span) (io.ReadCloser, error) {
	if body := b.openCopy(ctx, span.Start); body != nil {
		return body, nil
	}
	stream, err := b.repo.origin.OpenBlob(ctx, b.repo.name, b.digest, span.Start, span.End)
	if err != nil {
		return nil, err
	}
	b.rangeIgnored = stream.RangeIgnored
	return stream, nil
}

// openCopy returns nil if the fleet has no copy that can be read.
func (b *Blob) openCopy(ctx context.Context, start int64) io.ReadCloser {
	want := b.repo.certain(b.digest, storage.AsBlob)
	c := b.repo.mirror.fleet.Find(ctx, want)
	if c == nil || len(b.copies) >= maxCopies {
		return nil
	}
	body, err := c.Open(ctx, start, want.Accept)
	if err != nil {
		return nil
	}
	b.copies = append(b.copies, c)
	return body
}

// openRest goes on with a blob whose start has come from the same sources, by a shared stream.
func (b *Blob) openRest(ctx context.Context, start int64) io.ReadCloser {
	body := b.openCopy(ctx, start)
	if body == nil {
		body = b.repo.origin.ResumeBlob(ctx, b.repo.name, b.digest, start)
	}
	return &resuming{ReadCloser: body, ctx: ctx, blob: b, rest: Span{Start: start, End: ToEnd}}
}

// resuming goes on from another source when a copy breaks off. The upstream's streams resume by themselves.
type resuming struct {
	io.ReadCloser
	ctx  context.Context
	blob *Blob
	rest Span
}

func (r *resuming) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.rest.Start += int64(n)
	_, fromUpstream := r.ReadCloser.(*upstream.Stream)
	if err == nil || errors.Is(err, io.EOF) || fromUpstream || r.ctx.Err() != nil {
		return n, err
	}
	r.blob.copies[len(r.blob.copies)-1].Avoid()
	next, err := r.blob.openSource(r.ctx, r.rest)
	if err == nil {
		_ = r.Close()
		r.ReadCloser = next
	}
	return n, err
}

func (b *Blob) disconnect() {
	if b.stream != nil {
		_ = b.stream.Close()
	}
	if b.cancel != nil {
		b.cancel(nil)
	}
	b.stream, b.cancel = nil, nil
}

func (b *Blob) relay(w Sink, span Span) error {
	w.Flush()
	_, err := io.CopyN(w, b.stream, span.End-span.Start)
	return err
}

// takeOver finishes a response whose headers have been sent, from a stream of its own. If a
// shared download has failed, its first onDisk bytes are still in the follower's file.
func (b *Blob) takeOver(ctx context.Context, w Sink, rest Span, onDisk int64) error {
	w.Flush()
	if rest.End != ToEnd {
		if err := b.connect(ctx, rest, time.Time{}); err != nil {
			return err
		}
		return b.relay(w, rest)
	}
	if onDisk == 0 {
		if err := b.connectShared(ctx, time.Time{}); err != nil {
			return err
		}
		return b.sendVerified(ctx, w, b.stream, rest.Start)
	}
	if err := b.connect(ctx, Span{Start: onDisk, End: ToEnd}, time.Time{}); err != nil {
		return err
	}
	return b.sendVerified(ctx, w, io.MultiReader(b.follower.Section(0, onDisk), b.stream), rest.Start)
}

// sendVerified hashes the whole blob and sends it from start on, always keeping
// one byte back until the digest is known to match.
func (b *Blob) sendVerified(ctx context.Context, w Sink, whole io.Reader, start int64) error {
	w.Flush()
	digester := b.digest.Algorithm().Digester()
	source := bufio.NewReaderSize(io.TeeReader(whole, digester.Hash()), throughBuffer)
	if _, err := io.CopyN(io.Discard, source, start); err != nil {
		return err
	}
	for {
		last, err := source.Peek(2)
		if errors.Is(err, io.EOF) {
			if got := digester.Digest(); got != b.digest {
				mismatch := oci.Errorf(oci.Corrupt, "the bytes sent for %s hash to %s", b.digest, got)
				return b.repo.blame(ctx, b.copies, mismatch)
			}
			_, err = w.Write(last)
			return err
		}
		if err != nil {
			return err
		}
		allButOne, _ := source.Peek(source.Buffered() - 1)
		if _, err := w.Write(allButOne); err != nil {
			return err
		}
		_, _ = source.Discard(len(allButOne))
		w.Flush()
	}
}
