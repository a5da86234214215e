package upstream

import (
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"github.com/larder/larder/registry/upstream/internal/ranges"
	"github.com/larder/larder/registry/upstream/internal/throughput"
)

// part is the range of a download that one connection is to read. Another may take over its end.
type part struct {
	stream  *Stream
	started time.Time
	// abandon ends an extra connection. It is nil for the main one.
	abandon func()

	// These are guarded by the download's mutex.
	rest  ranges.Range      // what has not arrived; with no known size, it has no end
	meter *throughput.Meter // nil until the answer has come
}

func newPart(s *Stream) *part {
	p := &part{stream: s, started: time.Now(), rest: ranges.Range{Start: s.pos, End: s.limit()}}
	if p.rest.End == UnknownSize {
		p.rest.End = math.MaxInt64
	}
	return p
}

// silence is how long the part has been waiting for its answer, or for its next bytes.
func (p *part) silence() time.Duration {
	if p.meter == nil {
		return time.Since(p.started)
	}
	return p.meter.Waiting()
}

func (p *part) rate() (rate float64, known bool) {
	if p.meter == nil {
		return 0, false
	}
	return p.meter.Rate()
}

type copyBuffer [256 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// copyPart reads a part to its end, wherever that is by then.
func (d *Download) copyPart(sink Sink, p *part) (readErr, writeErr error) {
	if err := p.stream.ready(); err != nil {
		return unlessEOF(err), nil
	}
	from := p.stream.conn.source.endpoint
	meter := from.capacity.link.NewMeter(from.health.usualLatency())
	defer meter.Close()
	d.mu.Lock()
	p.meter = meter
	d.mu.Unlock()

	buffer := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buffer)
	for {
		meter.BeginRead()
		n, err := p.stream.Read(buffer[:])
		meter.EndRead(n)
		if err != nil {
			return unlessEOF(err), nil
		}
		arrived, runsOut := d.advance(p, n)
		if runsOut {
			d.addExtras(sink)
		}
		if _, err := sink.WriteAt(buffer[:arrived.Length()], arrived.Start); err != nil {
			return nil, err
		}
	}
}

// advance records that n bytes have been read, and returns those of them that are still the part's.
func (d *Download) advance(p *part, n int) (arrived ranges.Range, runsOut bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	arrived = ranges.Range{Start: p.rest.Start, End: min(p.rest.Start+int64(n), p.rest.End)}
	p.rest.Start = arrived.End
	return arrived, d.runsOut()
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
