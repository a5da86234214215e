package upstream

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/ranges"
)

const (
	// A blob of up to oneRequest is not split. If no manifest has given its size,
	// the first request asks for at least twice that, and the response gives the size.
	oneRequest = 4 << 20
	// assumedRate stands in for a connection's bytes a second until they have been measured.
	assumedRate = 16 << 20
)

// Sink is where a download goes.
type Sink interface {
	io.WriterAt
	// Urgent reports whether a client is waiting for the bytes.
	Urgent() bool
}

// Download is a whole blob whose first answer has come, or that waits
// its turn behind other downloads. It does not verify the bytes.
type Download struct {
	// Size is the blob's, or [UnknownSize].
	Size int64
	// Queued is set if the upstream had not been asked when the download started.
	// Nothing then shows that the repository has the blob, or that the caller may read it.
	Queued bool

	blob *remoteBlob
	main *Stream
	ctx  context.Context
	fail context.CancelCauseFunc

	mu        sync.Mutex
	changed   sync.Cond // when an extra connection ends, and at each review
	plan      ranges.Plan
	mainPart  *part // nil while the main connection is idle
	extras    map[*part]struct{}
	maxExtras int
	lastFull  time.Time  // when the link last had no room for another connection
	reviewed  *candidate // the source that maxExtras and the rates are for

	// Rates are those of one connection, in bytes a second.
	rate         float64
	rateKnown    bool
	finishedRate float64 // of the last part that was read to its end, or 0
}

// StartDownload asks for a blob whose size is expected, or [UnknownSize], from byte start on.
// The caller must call CopyTo or Close.
func (o *Origin) StartDownload(
	ctx context.Context, repo oci.Repo, digest oci.Digest, start, expected int64,
) (*Download, error) {
	d := &Download{blob: o.newRemoteBlob(repo, digest, expected), extras: map[*part]struct{}{}}
	d.changed.L = &d.mu
	d.ctx, d.fail = context.WithCancelCause(ctx)
	firstRole := opening
	if o.prefetching {
		firstRole = prefetching
	}
	if err := d.open(d.firstRange(start), firstRole); err != nil {
		d.fail(err)
		return nil, err
	}

	d.Size = d.main.Size
	d.mainPart = newPart(d.main)
	if d.Size != UnknownSize {
		d.plan.Add(ranges.Range{Start: d.mainPart.rest.End, End: d.Size})
	}
	return d, nil
}

// firstRange is the whole blob, as for a direct pull, unless more connections are likely to follow.
func (d *Download) firstRange(start int64) span {
	whole := span{start, ToEnd}
	from := d.blob.preferred().endpoint
	// If the bytes were wrong before, the ranges may have been the cause.
	if d.blob.corruptBefore || !from.capacity.splits() || !from.health.hasAnswered() {
		return whole
	}

	rate, known := from.capacity.link.ConnectionRate()
	if !known {
		rate = assumedRate
	}
	length := ranges.Pace{Latency: from.health.usualLatency(), Rate: rate}.Length(start)
	switch {
	case d.blob.expected == UnknownSize:
		return span{start, start + max(length, 2*oneRequest)}
	case d.blob.expected-start > max(length+length/4, oneRequest):
		return span{start, start + length}
	}
	return whole
}

func (d *Download) open(first span, r role) (err error) {
	d.main, err = d.blob.open(d.ctx, first, r)
	// A blob of unstated size cannot be split.
	if err == nil && first.end != ToEnd && !d.main.RangeIgnored && d.main.Size == UnknownSize {
		_ = d.main.Close()
		d.main, err = d.blob.open(d.ctx, span{first.start, ToEnd}, r)
	}
	switch {
	case err == nil && d.main.RangeIgnored:
		d.main.end.Store(ToEnd)
	case oci.KindOf(err) == oci.Overloaded && d.ctx.Err() == nil && d.blob.preferred().endpoint.capacity.queueMoves():
		d.queue(first)
		return nil
	}
	return err
}

// queue leaves the first request to CopyTo. The queue for slots is moving, so its turn
// will come, and meanwhile its clients can have their headers in place of a 503.
func (d *Download) queue(first span) {
	if d.blob.expected == UnknownSize {
		first.end = ToEnd
	}
	d.main = d.blob.newStream(retry.Never(d.ctx), first, queued)
	d.main.Size = d.blob.expected
	d.Queued = true
}

// AddSource names another repository that has the blob. The download goes on from there if its own
// upstream fails or stalls. The caller must be sure that the sink may have that repository's bytes.
// It reports false if the download has too many sources to take this one.
func (d *Download) AddSource(o *Origin, repo oci.Repo) bool { return d.blob.add(o.sources(repo)) }

// LinkHasRoom reports whether the download's bytes come on top of those of other downloads, and not at their cost.
func (d *Download) LinkHasRoom() bool {
	return d.blob.preferred().endpoint.capacity.link.Advice().Spare
}

// Distrust records that the bytes were wrong. The blob's next download prefers other endpoints, and is not split.
func (d *Download) Distrust() { d.blob.distrust() }

// Close abandons a download that has not been copied.
func (d *Download) Close() {
	_ = d.main.Close()
	d.fail(nil)
}

// CopyTo writes each byte of the blob once.
func (d *Download) CopyTo(sink Sink) error {
	defer d.awaitExtras()
	defer d.Close()

	// A download that is still queued gets no extra connection.
	if err := d.main.ready(); err != nil && !errors.Is(err, io.EOF) {
		d.fail(err)
		return context.Cause(d.ctx)
	}
	if d.Size > oneRequest {
		stop := d.keepReviewing(sink)
		defer stop()
	}

	for p := d.mainPart; p != nil; p = d.nextMainPart() {
		readErr, writeErr := d.copyPart(sink, p)
		if err := cmp.Or(readErr, writeErr); err != nil {
			d.fail(err)
		}
	}
	return context.Cause(d.ctx)
}

// nextMainPart gives the main connection its next range, or nil when the download is over.
func (d *Download) nextMainPart() *part {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.noteFinished(d.mainPart)
	d.mainPart = nil
	d.review()

	for d.ctx.Err() == nil && len(d.extras) > 0 && !d.mainHasWork() {
		d.changed.Wait()
	}
	if d.ctx.Err() != nil || d.plan.Missing() == 0 {
		return nil
	}

	next := d.takeRange()
	d.main.moveTo(span{next.Start, next.End})
	d.mainPart = newPart(d.main)
	return d.mainPart
}

// mainHasWork reports whether the idle main connection should go on beside the extra ones. On a full link it
// does not: its bytes would come at their cost, and wait on disk until theirs were in. The caller holds d.mu.
func (d *Download) mainHasWork() bool {
	if d.plan.Missing() > 0 && d.main.hasMore() {
		return true
	}
	_ = d.main.Close() // Its slot is of use to others.
	if d.plan.Missing() > 0 && (d.maxExtras == 0 || d.reviewed.endpoint.capacity.wouldAdd() || d.runsOut()) {
		return true
	}
	return d.takeOverForMain()
}

func (d *Download) awaitExtras() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.extras) > 0 {
		d.changed.Wait()
	}
}
