package mirror

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

// Blob is one client's access to a blob that is stored, arriving or streamed through.
type Blob struct {
	Size    int64 // or UnknownSize
	Outcome Outcome

	repo     Repo
	digest   oci.Digest
	answerBy time.Time

	stored       *storage.View
	file         *storage.File // opened by File
	fill         *storage.Fill
	follower     *storage.View // of fill
	guest        bool          // as in found
	stream       io.ReadCloser
	copies       []*Copy // that stream has read from
	rangeIgnored bool
	cancel       context.CancelCauseFunc // ends stream
}

// Span is the bytes from Start up to, but not including, End.
type Span struct{ Start, End int64 }

// ToEnd is the End of an open-ended span. Such a span is verified: its last byte
// is sent only if the whole blob matches its digest.
const ToEnd = upstream.ToEnd

// Sink takes a response's body. It is flushed before every wait.
type Sink interface {
	io.Writer
	Flush()
}

func (b *Blob) openStored() error {
	view, err := b.repo.mirror.store.View(b.digest)
	if err == nil {
		b.stored = view
		b.Size = view.Size
	}
	return err
}

// Content returns the blob's bytes if it is stored complete, and otherwise nil.
func (b *Blob) Content() *io.SectionReader {
	if b.stored == nil {
		return nil
	}
	return b.stored.Section(0, b.Size)
}

// File is like Content, but takes an open file of its own.
func (b *Blob) File() *os.File {
	if b.stored != nil && b.file == nil {
		b.file, _ = b.repo.mirror.store.Read(b.digest) // If that fails, Prepare streams the blob through.
	}
	if b.file == nil {
		return nil
	}
	return b.file.File
}

// AwaitSize learns an unknown size, if the blob arrives while there is still time to answer.
func (b *Blob) AwaitSize(ctx context.Context) error {
	if b.Size != UnknownSize {
		return nil
	}
	ctx, cancel := context.WithDeadlineCause(ctx, b.answerBy, b.repo.tooSlow())
	defer cancel()
	if b.fill != nil {
		progress, err := b.fill.Await(ctx, math.MaxInt64)
		if err == nil {
			b.Size = progress.Readable
		}
		if !b.canTakeOver(err) || ctx.Err() != nil {
			return err
		}
	}
	stream, err := b.repo.origin.OpenBlob(ctx, b.repo.name, b.digest, 0, ToEnd)
	if err != nil {
		return err
	}
	size, err := io.Copy(io.Discard, stream)
	if err == nil {
		b.Size = size
	}
	return errors.Join(err, stream.Close())
}

// Prepare does whatever can fail before the headers of a blob that has no Content,
// and returns the function that sends the body.
func (b *Blob) Prepare(ctx context.Context, span Span) (func(Sink) error, error) {
	if span.Start == 0 && span.End == b.Size {
		span.End = ToEnd
	}
	follow := func(w Sink) error { return b.follow(ctx, w, span) }
	if b.fill != nil && (span.End == ToEnd || b.reached(ctx, span.End)) {
		return follow, nil
	}
	// The upstream has confirmed the blob, but so slowly that a second answer would come too late.
	if b.fill == nil && b.Size > 0 && time.Until(b.answerBy) < AnswerWithin/2 {
		return func(w Sink) error { return b.takeOver(ctx, w, span, 0) }, nil
	}
	if span.End == ToEnd {
		// Verifying takes every byte, even those before Start.
		err := b.connectShared(ctx, b.answerBy)
		return func(w Sink) error { return b.sendVerified(ctx, w, b.stream, span.Start) }, err
	}
	// A lazy puller should not wait for the download to come by.
	err := b.connect(ctx, span, b.answerBy)
	if b.fill != nil && (err != nil || b.rangeIgnored) {
		b.disconnect()
		return follow, nil //nolint:nilerr // The download can still deliver the range.
	}
	return func(w Sink) error { return b.relay(w, span) }, err
}

func (b *Blob) reached(ctx context.Context, end int64) bool {
	progress, err := b.fill.Await(ctx, -1)
	return err == nil && progress.Readable >= end
}

// follow sends from the growing file, by sendfile where w allows.
func (b *Blob) follow(ctx context.Context, w Sink, span Span) error {
	for pos := span.Start; pos != span.End; {
		w.Flush()
		progress, err := b.awaitBytes(ctx, pos)
		if b.canTakeOver(err) && ctx.Err() == nil {
			return b.takeOver(ctx, w, Span{Start: pos, End: span.End}, progress.Readable)
		}
		if err != nil {
			return err
		}
		end := progress.Readable
		if span.End != ToEnd {
			end = min(end, span.End)
		}
		if _, err := io.CopyN(w, b.follower.Section(pos, end), end-pos); err != nil || progress.Committed {
			return err
		}
		pos = end
	}
	return nil
}

// awaitBytes waits until the download has gone past pos.
func (b *Blob) awaitBytes(ctx context.Context, pos int64) (storage.Progress, error) {
	if !b.guest {
		return b.fill.Await(ctx, pos)
	}
	return awaitAsGuest(ctx, b.fill, pos, guestTimeout)
}

// canTakeOver reports whether a client whose shared download failed with err can go on by
// itself: the fault was the disk's, another repository's, or what may have been another login's.
func (b *Blob) canTakeOver(err error) bool {
	kind := oci.KindOf(err)
	switch kind {
	case "", oci.Corrupt:
		return false
	case oci.NoSpace, oci.Denied, oci.LoginRejected, oci.RateLimited:
		return true
	default:
		return b.guest || b.repo.private && kind == oci.NotFound
	}
}

// Close releases what the blob holds. A download goes on.
func (b *Blob) Close() {
	if b.stored != nil {
		b.stored.Close()
	}
	if b.file != nil {
		_ = b.file.Close()
	}
	if b.follower != nil {
		b.follower.Close()
	}
	b.disconnect()
}
