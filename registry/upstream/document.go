package upstream

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/larder/larder/registry/oci"
)

// fetchDocument reads a manifest or a list into memory.
func (e *endpoint) fetchDocument(ctx context.Context, r request, limit int64) ([]byte, http.Header, error) {
	body, header, err := e.readWhole(limit, func(w watch) (*http.Response, error) {
		r.watch = w
		return e.do(ctx, r)
	})
	e.set.metrics.countBytes(ctx, len(body), e.upstream.attributes())
	return body, header, err
}

// readWhole reads a small body. It starts again once if the body breaks off, and whenever it trickles.
func (e *endpoint) readWhole(limit int64, open func(watch) (*http.Response, error)) ([]byte, http.Header, error) {
	var w watch
	var brokeBefore bool
	for {
		resp, err := open(w)
		if err != nil {
			return nil, nil, err
		}
		body, err := readUpTo(resp, limit+1)
		switch {
		case int64(len(body)) > limit:
			return nil, nil, oci.Errorf(oci.Unsupported, "%s sent more than the limit of %d MiB",
				resp.Request.URL.Host, limit>>20)
		case errors.Is(err, errTooSlow):
			e.log.Warn("asking again", "cause", err)
			w.slowReconnects++
		case transient(err) && !brokeBefore:
			brokeBefore = true
		default:
			return body, resp.Header, err
		}
	}
}

// readUpTo reads and closes a body.
func readUpTo(resp *http.Response, limit int64) ([]byte, error) {
	defer resp.Body.Close() //nolint:errcheck // Only read.
	content, err := decoded(resp)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(content, limit))
}

func gzipped(resp *http.Response) bool {
	return strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip")
}

// decoded undoes the compression that some proxies apply unasked, as containerd and skopeo do.
func decoded(resp *http.Response) (io.Reader, error) {
	if !gzipped(resp) {
		return resp.Body, nil
	}
	content, err := gzip.NewReader(resp.Body)
	if err != nil {
		return nil, networkError(resp.Request.URL, err)
	}
	return content, nil
}
