package registrytest

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

const chunkSize = 32 << 10

func newLimiter(bytesPerSecond int64) *rate.Limiter {
	if bytesPerSecond <= 0 {
		return rate.NewLimiter(rate.Inf, 0)
	}
	// A burst of 10 ms makes up for sleeps that run over.
	return rate.NewLimiter(rate.Limit(bytesPerSecond), max(chunkSize, int(bytesPerSecond/100)))
}

func (x exchange) send(mediaType string, b Blob) {
	x.Header().Set("Content-Type", mediaType)
	if !x.upstream.options.NoDigestHeader {
		x.Header().Set("Docker-Content-Digest", string(b.Digest))
	}
	r := x.request
	if x.upstream.options.IgnoreRange || x.upstream.options.UnknownLength {
		r = r.Clone(r.Context())
		r.Header.Del("Range")
	}
	if limit := x.upstream.options.MaxRangeSize; limit > 0 {
		r = withShorterRange(r, limit)
	}
	faulty := &faultyContent{exchange: x, content: b.Content, own: newLimiter(x.upstream.options.ConnBandwidth)}
	content := io.NewSectionReader(faulty, 0, b.Size)
	acceptsGzip := strings.Contains(r.Header.Get("Accept-Encoding"), "gzip")
	switch {
	case x.upstream.options.AlwaysGzip || x.upstream.options.GzipIfAsked && acceptsGzip:
		x.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(x)
		_, _ = io.Copy(zipped, content)
		_ = zipped.Close()
	case x.upstream.options.UnknownLength:
		x.flush()
		if r.Method != http.MethodHead {
			_, _ = io.Copy(x, content)
		}
	default:
		http.ServeContent(x, r, "", time.Time{}, content)
	}
}

func withShorterRange(r *http.Request, limit int64) *http.Request {
	var first, last int64
	fields, _ := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last) // An open range has only one.
	if fields == 0 || fields == 2 && last-first < limit {
		return r
	}
	r = r.Clone(r.Context())
	r.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", first, first+limit-1))
	return r
}

func (x exchange) flush() { _ = http.NewResponseController(x.ResponseWriter).Flush() }

// faultyContent paces the bytes of one response, and applies faults as it reaches them.
type faultyContent struct {
	exchange
	content io.ReaderAt
	own     *rate.Limiter
	trickle time.Duration
}

func (c *faultyContent) ReadAt(p []byte, off int64) (int, error) {
	p = p[:min(len(p), chunkSize)]
	// Stop short of the next break, so that everything before it is sent first.
	c.upstream.strike(c.request, func(f *Fault) bool {
		for _, at := range []int64{f.StallAt, f.CutAt, f.TrickleAt} {
			if at > off {
				p = p[:min(int64(len(p)), at-off)]
			}
		}
		return false
	})

	breaksHere := func(f *Fault) bool { return off > 0 && (f.StallAt == off || f.CutAt == off) }
	if f := c.upstream.strike(c.request, breaksHere); f != nil {
		c.flush()
		if f.CutAt == off {
			panic(http.ErrAbortHandler)
		}
		wait(c.request, f.lifted)
	}
	if c.trickles(off) {
		p = p[:1]
		c.flush()
		wait(c.request, time.After(c.trickle))
	}

	for _, limiter := range []*rate.Limiter{c.own, c.upstream.link} {
		if err := limiter.WaitN(c.request.Context(), len(p)); err != nil {
			return 0, err
		}
	}
	n, err := c.content.ReadAt(p, off)
	corruptsRead := func(f *Fault) bool {
		return f.CorruptAt > 0 && f.CorruptAt >= off && f.CorruptAt < off+int64(n)
	}
	if f := c.upstream.strike(c.request, corruptsRead); f != nil {
		p[f.CorruptAt-off] ^= 0xff
	}
	c.record.sent.Add(int64(n))
	return n, err
}

// trickles reports whether the response has met a Trickle fault, which then lasts to its end.
func (c *faultyContent) trickles(off int64) bool {
	if c.trickle == 0 {
		if f := c.upstream.strike(c.request, func(f *Fault) bool { return f.Trickle > 0 && off >= f.TrickleAt }); f != nil {
			c.trickle = f.Trickle
		}
	}
	return c.trickle > 0
}
