package upstream

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
)

// A large blob comes as bounded ranges, in order, over several connections.
// Ranges are small at the front, so that clients get their first bytes soon, and
// at the end, so that the connections finish together. None is open-ended, so on
// a saturated link nothing is sent in vain.
const (
	connections = 8
	minRange    = 512 << 10
	maxRange    = 64 << 20
	// A blob of up to oneRequest is not split. If no manifest has given its size,
	// the first request asks for twice that, and the response gives the size.
	oneRequest = 4 << 20
	// Where an answer takes longer than slowAnswer, each connection gets one range and no more.
	slowAnswer = 2 * time.Second
)

func rangeAt(offset, size int64) int64 {
	return min(max(min(offset/4, (size-offset)/16), minRange), maxRange, size-offset)
}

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
	changed   sync.Cond // when an extra connection ends
	missing   []span    // what no connection has taken, in order
	extras    int
	maxExtras int
	reviewed  *candidate // the source that maxExtras is for
}

// StartDownload asks for a blob whose size is expected, or [UnknownSize], from byte start on.
// The caller must call CopyTo or Close.
func (o *Origin) StartDownload(
	ctx context.Context, repo oci.Repo, digest oci.Digest, start, expected int64,
) (*Download, error) {
	d := &Download{blob: o.newRemoteBlob(repo, digest, expected)}
	d.changed.L = &d.mu
	d.ctx, d.fail = context.WithCancelCause(ctx)
	if err := d.open(d.firstRange(start)); err != nil {
		d.fail(err)
		return nil, err
	}
	d.Size = d.main.Size
	if limit := d.main.limit(); limit < d.Size {
		d.missing = []span{{limit, d.Size}}
	}
	return d, nil
}

func (d *Download) firstRange(start int64) span {
	// If the bytes were wrong before, the ranges may have been the cause.
	maySplit := d.blob.preferred().endpoint.capacity.allowance.splits() && !d.blob.corruptBefore
	expected := d.blob.expected
	switch {
	case maySplit && expected == UnknownSize:
		return span{start, start + 2*oneRequest}
	case maySplit && expected-start > oneRequest:
		return span{start, start + minRange}
	}
	return span{start, ToEnd}
}

func (d *Download) open(first span) (err error) {
	d.main, err = d.blob.open(d.ctx, first)
	// A blob of unstated size cannot be split.
	if err == nil && first.end != ToEnd && !d.main.RangeIgnored && d.main.Size == UnknownSize {
		_ = d.main.Close()
		d.main, err = d.blob.open(d.ctx, span{first.start, ToEnd})
	}
	switch {
	case err == nil && d.main.RangeIgnored:
		d.main.end = ToEnd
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
	for more := true; more; more = d.advanceMain() {
		// A download that is still queued gets no extra connection.
		if err := d.main.ready(); err != nil && !errors.Is(err, io.EOF) {
			d.fail(err)
			break
		}

		d.mu.Lock()
		d.reviewExtras()
		d.mu.Unlock()
		d.addExtras(sink)
		readErr, writeErr := copyRange(sink, d.main)
		if err := cmp.Or(readErr, writeErr); err != nil {
			d.fail(err)
		}
	}
	return context.Cause(d.ctx)
}

// advanceMain gives the main connection its next range, and reports false when none is left.
func (d *Download) advanceMain() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reviewExtras()
	if len(d.missing) == 0 {
		_ = d.main.Close() // Its slot is of use to others.
	}
	for len(d.missing) == 0 && d.extras > 0 {
		d.changed.Wait() // One may yet hand a range back.
	}
	if len(d.missing) == 0 || d.ctx.Err() != nil {
		return false
	}
	d.main.moveTo(d.takeRange())
	return true
}

// reviewExtras sets how many extra connections to try, from how the main one is doing. The caller holds d.mu.
func (d *Download) reviewExtras() {
	from := d.blob.preferred()
	if from != d.reviewed {
		d.reviewed = from
		d.maxExtras = connections - 1
	}
	if d.main.RangeIgnored || d.main.plain || from.limited.Load() {
		d.maxExtras = 0
	}
}

func (d *Download) awaitExtras() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.extras > 0 {
		d.changed.Wait()
	}
}

// takeRange removes the next range from what is missing. The caller holds d.mu.
func (d *Download) takeRange() span {
	taken := d.missing[0]
	from := d.blob.preferred().endpoint
	if d.maxExtras > 0 && from.capacity.allowance.splits() {
		length := rangeAt(taken.start, d.Size)
		if from.health.usualLatency() > slowAnswer {
			length = max(length, d.Size/(connections-1))
		}
		taken.end = min(taken.end, taken.start+length)
	}
	d.missing[0].start = taken.end
	if taken.end == d.missing[0].end {
		d.missing = d.missing[1:]
	}
	return taken
}

// handBack returns part of a range, joined to its neighbours. The caller holds d.mu.
func (d *Download) handBack(rest span) {
	all := append(d.missing, rest) //nolint:gocritic // It replaces d.missing below.
	slices.SortFunc(all, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	d.missing = nil
	for _, part := range all {
		if last := len(d.missing) - 1; last >= 0 && d.missing[last].end == part.start {
			d.missing[last].end = part.end
		} else {
			d.missing = append(d.missing, part)
		}
	}
}

// addExtras starts an extra connection for each that the endpoint allows now.
// Each does one range, so that other downloads get their share.
func (d *Download) addExtras(sink Sink) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.extras < d.maxExtras && len(d.missing) > 0 && d.ctx.Err() == nil {
		ctx, giveBack, ok := d.blob.preferred().endpoint.capacity.tryExtra(retry.Never(d.ctx), sink.Urgent())
		if !ok {
			return
		}
		stream := d.blob.newStream(ctx, d.takeRange(), extraRange)
		stream.Size = d.Size
		d.extras++
		background.Go(func() {
			d.copyExtra(sink, stream, giveBack)
			d.addExtras(sink)
		})
	}
}

func (d *Download) copyExtra(sink Sink, stream *Stream, giveBack func()) {
	start := stream.pos
	var readErr error
	writeErr := background.Catch(func() (err error) {
		defer stream.Close() //nolint:errcheck // Only read.
		readErr, err = copyRange(sink, stream)
		return err
	})

	refused := readErr != nil && stream.pos == start && stream.ctx.Err() == nil
	giveBack()
	if writeErr != nil {
		d.fail(writeErr)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if readErr != nil {
		d.handBack(span{stream.pos, stream.end})
	}
	if refused {
		d.maxExtras = max(0, d.maxExtras-1)
	}
	d.extras--
	d.changed.Broadcast()
}

type copyBuffer [256 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

func copyRange(sink Sink, stream *Stream) (readErr, writeErr error) {
	buffer := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buffer)
	for {
		pos := stream.pos
		n, err := stream.Read(buffer[:])
		if errors.Is(err, io.EOF) {
			return nil, nil
		}
		if err != nil {
			return err, nil
		}
		if _, err := sink.WriteAt(buffer[:n], pos); err != nil {
			return nil, err
		}
	}
}
