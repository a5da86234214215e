package upstream

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/larder/larder/registry/oci"
)

// UnknownSize is the size of a blob whose upstream states none.
const UnknownSize = -1

// StatBlob confirms that repo has a blob, and returns its size or [UnknownSize].
func (o *Origin) StatBlob(ctx context.Context, repo oci.Repo, d oci.Digest) (int64, error) {
	return o.home.statBlob(ctx, o.source(repo).newRequest(http.MethodHead, "blobs", string(d)))
}

// OffersToAnyone reports whether the upstream confirms a blob to a client with no credentials.
func (o *Origin) OffersToAnyone(ctx context.Context, repo oci.Repo, d oci.Digest) bool {
	r := o.source(repo).newRequest(http.MethodHead, "blobs", string(d))
	r.anonymous = true
	_, err := o.home.statBlob(ctx, r)
	return err == nil
}

func (e *endpoint) statBlob(ctx context.Context, r request) (int64, error) {
	var headErr error
	if !e.noBlobHead.Load() {
		var resp *http.Response
		if resp, headErr = e.do(ctx, r); headErr == nil {
			discard(resp)
			// Some upstreams say 0 where they mean that they do not know.
			if resp.ContentLength > 0 {
				return resp.ContentLength, nil
			}
		} else if !headUnhelpful(headErr) {
			return 0, r.noteFailure(ctx, headErr)
		}
	}
	r.method, r.span = http.MethodGet, "bytes=0-0"
	resp, err := e.do(ctx, r)
	if statusOf(err) == http.StatusRequestedRangeNotSatisfiable {
		return 0, nil
	} else if err != nil {
		return 0, r.noteFailure(ctx, err)
	}
	if headErr != nil {
		e.noBlobHead.Store(true)
	}
	if resp.StatusCode == http.StatusPartialContent {
		defer discard(resp)
	} else {
		defer resp.Body.Close() //nolint:errcheck // The whole blob is on its way, and is not wanted.
	}
	_, size, err := extent(resp)
	return size, r.noteFailure(ctx, err)
}

// extent tells where in the blob a response starts, and the blob's size.
func extent(resp *http.Response) (start, size int64, err error) {
	if resp.StatusCode != http.StatusPartialContent {
		return 0, resp.ContentLength, nil
	}
	header := resp.Header.Get("Content-Range")
	span, total, _ := strings.Cut(header, "/")
	var end int64
	_, err = fmt.Sscanf(span, "bytes %d-%d", &start, &end)
	if size = UnknownSize; err == nil && total != "*" {
		size, err = strconv.ParseInt(total, 10, 64)
	}
	if err != nil || start < 0 || end < start || total != "*" && size <= end {
		return 0, 0, oci.Errorf(oci.Corrupt, "%s sent the malformed Content-Range %.100q", resp.Request.URL.Host, header)
	}
	return start, size, nil
}
