package upstream

import (
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/larder/larder/internal/background"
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
	// A blob of up to oneRequest is not split. If no manifest has told its size,
	// the first request asks for twice that, and its answer tells.
	oneRequest = 4 << 20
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

// Download is a whole blob whose first answer has come. It does not verify the bytes.
type Download struct {
	// Size is the blob's, or [UnknownSize].
	Size int64

	first   *Stream
	ctx     context.Context
	fail    context.CancelCauseFunc
	workers background.Group

	mu      sync.Mutex
	next    int64 // the first byte that no worker has taken
	helpers int
	// An upstream may refuse further connections. Their ranges then fall to the first, which goes on alone.
	returned []*Stream
	alone    bool
	unsplit  bool // an answer has ignored its range
}

// StartDownload asks for a blob whose size is expected, or [UnknownSize], from byte start on.
// The caller must call CopyTo or Close.
func (o *Origin) StartDownload(ctx context.Context, repo oci.Repo, digest oci.Digest, start, expected int64) (*Download, error) {
	end := int64(ToEnd)
	if expected == UnknownSize {
		end = start + 2*oneRequest
	} else if expected-start > oneRequest {
		end = start + minRange
	}
	d := new(Download)
	d.ctx, d.fail = context.WithCancelCause(ctx)
	d.first = o.newStream(d.ctx, repo, digest, start, end)
	err := d.first.connect()
	// An empty blob has no range, and one of unstated size cannot be split.
	if statusOf(err) == http.StatusRequestedRangeNotSatisfiable || err == nil && end != ToEnd && !d.first.RangeIgnored && d.first.Size == UnknownSize {
		_ = d.first.Close()
		d.first = o.newStream(d.ctx, repo, digest, start, ToEnd)
		err = d.first.connect()
	}
	if err != nil {
		d.fail(err)
		return nil, o.NoteFailure(ctx, err)
	}
	if d.first.RangeIgnored {
		d.first.end = ToEnd
	}
	d.Size, d.next = d.first.Size, d.first.limit()
	return d, nil
}

// Close abandons a download that has not been copied.
func (d *Download) Close() {
	_ = d.first.Close()
	d.fail(nil)
}

// CopyTo writes each byte of the blob once.
func (d *Download) CopyTo(sink Sink) error {
	defer d.fail(nil)
	for stream := d.first; stream != nil; {
		d.addHelpers(sink)
		if err := d.copy(sink, stream); err != nil {
			d.fail(err)
		}
		if stream = d.take(); stream == nil {
			d.workers.Wait() // One may yet hand a range back.
			stream = d.take()
		}
	}
	return context.Cause(d.ctx)
}

// take returns a stream of the next range, which connects when it is first read, or nil.
func (d *Download) take() *Stream {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.returned) > 0 && d.ctx.Err() == nil {
		stream := d.returned[0]
		d.returned = d.returned[1:]
		return stream
	}
	return d.takeLocked()
}

func (d *Download) takeLocked() *Stream {
	if d.next >= d.Size || d.ctx.Err() != nil {
		return nil
	}
	start := d.next
	if d.next += rangeAt(start, d.Size); d.unsplit {
		d.next = d.Size
	}
	return d.first.sibling(start, d.next, d.Size)
}

// addHelpers starts a worker for each further connection that the origin can
// spare now. Each does one range, so that other downloads get their share.
func (d *Download) addHelpers(sink Sink) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for !d.alone && d.helpers < connections-1 && d.next < d.Size {
		release, spared := d.first.request.endpoint.slots.spare(sink.Urgent())
		if !spared {
			return
		}
		stream := d.takeLocked()
		if stream == nil {
			release()
			return
		}
		d.helpers++
		d.workers.Go(func() {
			err := background.Catch(func() error { return d.copy(sink, stream) })
			release()
			if kind := oci.KindOf(err); kind == oci.NoSpace || kind == oci.Corrupt {
				d.fail(err)
			}
			d.mu.Lock()
			if err != nil {
				d.returned, d.alone = append(d.returned, stream.sibling(stream.pos, stream.end, d.Size)), true
			}
			d.helpers--
			d.mu.Unlock()
			d.addHelpers(sink)
		})
	}
}

type copyBuffer [256 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

func (d *Download) copy(sink Sink, stream *Stream) error {
	buffer := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buffer)
	_, err := io.CopyBuffer(io.NewOffsetWriter(sink, stream.pos), stream, buffer[:])
	_ = stream.Close()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsplit = d.unsplit || stream.RangeIgnored
	return err
}
