package mirror

import (
	"context"
	"errors"
	"io"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

const copyBufferSize = 256 << 10

// transfer brings one blob into the store: from the fleet while that has it, and otherwise from the upstream.
type transfer struct {
	repo    Repo
	digest  oci.Digest
	size    int64
	holding storage.Holding
	fill    *storage.Fill
	pos     int64 // how far copies have brought it

	// One of these two is the source.
	upstream *upstream.Download
	body     io.ReadCloser

	copies  []*Copy // all that were read from
	others  otherSources
	release func()

	stop  context.CancelCauseFunc
	ended chan struct{} // closed once the fill has ended
}

// download returns once a source has answered or the download is queued, and fills the store in the background.
func (r Repo) download(ctx context.Context, d oci.Digest) (found, error) {
	ctx, span := trace.SpanFromContext(ctx).TracerProvider().Tracer("larder").Start(ctx, "download",
		trace.WithAttributes(attribute.String("oci.repository", r.name.String()), attribute.String("oci.digest", string(d))))
	ctx, unbind := r.prefetching.bind(ctx)
	ctx, stop := context.WithCancelCause(ctx)
	end := func(err error) {
		stop(nil)
		unbind()
		endSpan(span, err)
	}

	t := &transfer{
		repo:    r,
		digest:  d,
		size:    UnknownSize,
		holding: r.holding(""),
		release: func() {},
		stop:    stop,
		ended:   make(chan struct{}),
	}
	if size, named := r.mirror.named.Peek(r.key(d)); named {
		t.size = size
	}
	if err := t.open(ctx); err != nil {
		t.release()
		end(err)
		return found{}, err
	}
	if err := t.newFill(ctx); err != nil {
		t.abandon()
		defer end(err)
		return t.withoutFill(ctx, err)
	}
	r.mirror.owner.Go(ctx, func(ownersCtx context.Context) {
		err := t.pump(ctx)
		r.mirror.transfers.end(t)
		t.release()
		end(err)
		if err != nil && r.isNeeded() {
			r.mirror.log.Warn("download failed", "repo", r.name, "digest", d, "kind", oci.KindOf(err), "cause", err)
		}
		if oci.KindOf(err) == oci.Corrupt && len(t.copies) > 0 {
			t.startAgain(ownersCtx)
		}
	})
	return found{size: t.size, fill: t.fill}, nil
}

// open connects to the best source of the bytes from t.pos on.
func (t *transfer) open(ctx context.Context) error {
	for range maxCopies - len(t.copies) {
		t.release()
		var c *Copy
		c, t.release = t.repo.mirror.fleet.Claim(ctx, t.repo.confirmable(t.digest))
		if c == nil {
			break
		}
		want, err := t.repo.admit(ctx, t.digest, c)
		if err != nil {
			return err
		}
		t.body, err = c.Open(ctx, t.pos, want.Accept)
		if err != nil {
			c.Avoid()
			continue
		}
		t.copies = append(t.copies, c)
		if t.fill == nil {
			t.size = c.Size
			t.holding = t.repo.holdingFrom(c, want)
		}
		return nil
	}
	var err error
	t.upstream, err = t.repo.origin.StartDownload(ctx, t.repo.name, t.digest, t.pos, t.size)
	if err == nil && t.fill == nil {
		t.size = t.upstream.Size
	}
	return err
}

func (t *transfer) abandon() {
	if t.upstream != nil {
		t.upstream.Close()
	} else {
		_ = t.body.Close()
	}
	t.release()
}

func (t *transfer) newFill(ctx context.Context) error {
	// An empty response has no last byte to hold back.
	if t.size == 0 && t.digest.Algorithm().FromBytes(nil) != t.digest {
		return t.repo.blame(ctx, t.copies, oci.Errorf(oci.Corrupt, "no bytes were sent for %s", t.digest))
	}
	if err := t.repo.prefetching.checkSize(t.size); err != nil {
		return err
	}
	if t.needsRoomOfPrefetches() {
		t.repo.mirror.transfers.stopPrefetches(ctx)
	}
	return t.repo.mirror.transfers.start(t)
}

// needsRoomOfPrefetches reports whether the room that prefetches hold could cost a pin, or this blob, its place.
func (t *transfer) needsRoomOfPrefetches() bool {
	usage := t.repo.mirror.store.Usage()
	size := storage.Footprint(t.size)
	return t.repo.prefetching == nil && size > usage.FreeKeepingPins() && size <= usage.Pinnable()
}

// withoutFill decides how to serve a blob for which no fill could be started.
func (t *transfer) withoutFill(ctx context.Context, cause error) (found, error) {
	if !errors.Is(cause, storage.ErrFilling) && oci.KindOf(cause) != oci.NoSpace {
		return found{}, cause
	}
	// The other fill may be private, and only the upstream's confirmation gives a right to its bytes.
	if t.upstream != nil && t.upstream.Queued {
		if _, err := t.repo.origin.StatBlob(ctx, t.repo.name, t.digest); err != nil {
			return found{}, err
		}
	}
	if errors.Is(cause, storage.ErrFilling) {
		if other, ok := t.repo.adopt(t.digest, t.repo.reusable); ok {
			return other, nil
		}
	}
	if !errors.Is(cause, storage.ErrReadOnly) && t.repo.prefetching == nil {
		t.repo.mirror.log.Warn("streaming a blob through uncached", "repo", t.repo.name, "digest", t.digest, "cause", cause)
	}
	return found{size: t.size, uncached: cause}, nil
}

func (t *transfer) pump(ctx context.Context) error {
	err := background.Catch(func() error { return t.copyAll(ctx) })
	if err != nil {
		if oci.KindOf(err) == oci.Corrupt && len(t.copies) > 0 {
			err = t.repo.blame(ctx, t.copies, err)
		}
		t.fill.Abort(err)
		return err
	}
	// Once the clients hear of a mismatch they ask again, and must not get the same copy.
	err = t.fill.CommitOr(func(mismatch error) {
		_ = t.repo.blame(ctx, t.copies, mismatch)
		if t.upstream != nil {
			t.upstream.Distrust()
		}
	})
	if err == nil {
		t.repo.mirror.fleet.Keep(t.digest, t.holding)
	}
	return err
}

// copyAll goes on from another source whenever a copy breaks off.
func (t *transfer) copyAll(ctx context.Context) error {
	var buffer []byte
	if t.upstream == nil {
		buffer = make([]byte, copyBufferSize)
	}
	for t.upstream == nil {
		n, err := io.CopyBuffer(io.NewOffsetWriter(t.fill, t.pos), t.body, buffer)
		_ = t.body.Close()
		t.pos += n
		kind := oci.KindOf(err)
		if err == nil || kind == oci.NoSpace || kind == oci.Corrupt || ctx.Err() != nil {
			return err
		}
		if t.pos == t.size {
			return nil
		}
		t.copies[len(t.copies)-1].Avoid()
		t.repo.mirror.log.Info("a copy broke off; resuming from another source",
			"digest", t.digest, "at", t.pos, "cause", err)
		if err := t.open(ctx); err != nil {
			return err
		}
	}
	t.others.offerTo(t.upstream)
	return t.upstream.CopyTo(&yieldingSink{
		ctx:         ctx,
		store:       t.repo.mirror.store,
		fill:        t.fill,
		prefetch:    t.repo.prefetching,
		linkHasRoom: t.upstream.LinkHasRoom,
		started:     time.Now(),
	})
}

// blame casts doubt on the sources of bytes that turned out wrong.
func (r Repo) blame(ctx context.Context, copies []*Copy, mismatch error) error {
	if len(copies) == 0 {
		return r.origin.NoteFailure(ctx, mismatch)
	}
	for _, c := range copies {
		c.Doubt()
	}
	return mismatch
}

// startAgain fetches the blob once more, which passes over the doubted copies.
func (t *transfer) startAgain(ctx context.Context) {
	if _, err := t.repo.findPatiently(ctx, t.digest); err != nil {
		t.repo.mirror.log.Warn("download failed",
			"repo", t.repo.name, "digest", t.digest, "kind", oci.KindOf(err), "cause", err)
	}
}

func endSpan(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}
