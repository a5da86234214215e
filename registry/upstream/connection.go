package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/registry/oci"
)

// ToEnd as the end of a range stands for the end of the blob.
const ToEnd = -1

// span is the bytes from start up to, but not including, end, which may be [ToEnd].
type span struct{ start, end int64 }

// header is the Range header that asks for the span. It is empty for the whole blob.
func (s span) header() string {
	switch {
	case s.end != ToEnd:
		return fmt.Sprintf("bytes=%d-%d", s.start, s.end-1)
	case s.start > 0:
		return fmt.Sprintf("bytes=%d-", s.start)
	}
	return ""
}

var errBadRange = errors.New("the range was not served properly")

// rejectsRange reports whether a request failed because of its Range header.
func rejectsRange(err error) bool {
	return errors.Is(err, errBadRange) || slices.Contains([]int{
		http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusNotAcceptable,
		http.StatusRequestedRangeNotSatisfiable, http.StatusNotImplemented,
	}, statusOf(err))
}

// connection is one response with bytes of a blob.
type connection struct {
	source source
	watch  watch
	size   int64 // of the whole blob, or UnknownSize
	// ahead is what has not been read yet.
	ahead span
	// rangeIgnored is set if it has the blob from its start, although a range was wanted.
	rangeIgnored bool

	ctx     context.Context
	labels  metric.MeasurementOption
	body    io.Closer
	content io.Reader
}

// blobRequest asks for part of a blob.
type blobRequest struct {
	request
	wanted span
	size   int64 // what the blob's size is expected to be, or UnknownSize
	plain  bool  // send no Range
}

// connect opens a connection that has the first byte wanted. Where Range is refused, that is a plain GET.
func (r blobRequest) connect(ctx context.Context) (*connection, error) {
	if !r.plain {
		r.rangeHeader = r.wanted.header()
	}
	conn, err := r.get(ctx)
	if err == nil || r.rangeHeader == "" || r.role == extraRange || ctx.Err() != nil {
		return conn, err
	}

	// Any failure may be caused by the Range. At the blob's start it costs no bytes to find out.
	kind := oci.KindOf(err)
	cheapToFindOut := r.wanted.start <= 0 && (kind == oci.Unreachable || kind == oci.Denied)
	if !rejectsRange(err) && !cheapToFindOut {
		return nil, err
	}

	r.rangeHeader = ""
	conn, plainErr := r.get(ctx)
	// Every registry rejects a Range on an empty blob, so that proves nothing.
	if plainErr == nil && (rejectsRange(err) || statusOf(err) == http.StatusForbidden) && conn.size != 0 {
		r.endpoint.capacity.allowance.noteRefusedRange()
	}
	return conn, plainErr
}

func (r blobRequest) get(ctx context.Context) (*connection, error) {
	resp, err := r.endpoint.do(ctx, r.request)
	if err != nil {
		return nil, err
	}
	conn := &connection{
		source:  r.source,
		watch:   r.watch,
		ctx:     ctx,
		labels:  r.endpoint.upstream.attributes(),
		body:    resp.Body,
		content: resp.Body,
	}
	if err := r.describe(ctx, conn, resp); err != nil {
		conn.close()
		return nil, err
	}
	return conn, nil
}

// describe works out which bytes a response has.
func (r blobRequest) describe(ctx context.Context, conn *connection, resp *http.Response) (err error) {
	host := resp.Request.URL.Host
	if err := r.endpoint.checkNotAPage(ctx, resp); err != nil {
		return err
	}

	conn.size = resp.ContentLength
	conn.ahead = span{end: resp.ContentLength}
	partial := resp.StatusCode == http.StatusPartialContent
	if partial {
		conn.ahead, conn.size, err = parseContentRange(resp.Header.Get("Content-Range"))
	}
	conn.rangeIgnored = !partial && r.wanted.header() != ""

	// An object store may label a layer's own compression as an encoding.
	encoded := gzipped(resp) && (conn.size == UnknownSize || conn.size != r.size)
	switch {
	case err != nil:
		return oci.Errorf(oci.Corrupt, "%w: %s sent %w", errBadRange, host, err)
	case conn.ahead.start > r.wanted.start || partial && conn.ahead.end <= r.wanted.start:
		return oci.Errorf(oci.Corrupt, "%w: asked for byte %d, %s sent bytes %d to %d",
			errBadRange, r.wanted.start, host, conn.ahead.start, conn.ahead.end)
	case encoded && partial:
		return oci.Errorf(oci.Corrupt, "%w: %s compressed it", errBadRange, host)
	case encoded:
		conn.size, conn.ahead = UnknownSize, span{end: ToEnd}
		conn.content, err = decoded(resp)
	case !partial && r.rangeHeader != "" && r.looksLikeTheRange(conn.size):
		return oci.Errorf(oci.Corrupt, "%w: %s sent it as if it were the whole blob", errBadRange, host)
	}
	return err
}

// looksLikeTheRange reports whether a body of this length is the wanted part, and not the whole blob.
func (r blobRequest) looksLikeTheRange(length int64) bool {
	end := r.wanted.end
	if end == ToEnd {
		end = r.size
	}
	return length != UnknownSize && length != r.size && length == end-r.wanted.start
}

func parseContentRange(header string) (part span, size int64, err error) {
	positions, total, _ := strings.Cut(header, "/")
	var last int64
	_, err = fmt.Sscanf(positions, "bytes %d-%d", &part.start, &last)
	size = UnknownSize
	if err == nil && total != "*" {
		size, err = strconv.ParseInt(total, 10, 64)
	}
	exceedsSize := total != "*" && size <= last
	if err != nil || part.start < 0 || last < part.start || exceedsSize {
		return span{}, 0, fmt.Errorf("the malformed Content-Range %.100q", header)
	}
	part.end = last + 1
	return part, size, nil
}

// reaches reports whether the byte at pos is still to come.
func (c *connection) reaches(pos int64) bool {
	return c.ahead.start <= pos && (c.ahead.end == ToEnd || pos < c.ahead.end)
}

// readAt reads from pos on, and drops what comes before.
func (c *connection) readAt(p []byte, pos int64) (int, error) {
	for c.ahead.start < pos {
		if _, err := c.read(p[:min(int64(len(p)), pos-c.ahead.start)]); err != nil {
			return 0, err
		}
	}
	return c.read(p)
}

// read counts what it reads, and keeps it within the upstream's bandwidth.
func (c *connection) read(p []byte) (int, error) {
	e := c.source.endpoint
	limit := e.upstream.bandwidth
	if limit != nil {
		p = p[:min(len(p), limit.Burst())]
	}

	n, err := c.content.Read(p)
	c.ahead.start += int64(n)
	if n > 0 {
		e.capacity.lastBlobBytes.Store(time.Now().UnixNano())
		e.set.metrics.countBytes(c.ctx, n, c.labels)
	}
	if limit != nil {
		_ = limit.WaitN(c.ctx, n) // If the context has ended, the next read says so.
	}
	return n, err
}

func (c *connection) close() {
	_ = c.body.Close() // It was only read.
}
