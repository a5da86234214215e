package upstream

import (
	"context"
	"net/http"

	"github.com/larder/larder/registry/oci"
)

// UnknownSize is the size of a blob whose upstream states none.
const UnknownSize = -1

// StatBlob confirms that repo has a blob, and returns its size or [UnknownSize].
func (o *Origin) StatBlob(ctx context.Context, repo oci.Repo, d oci.Digest) (int64, error) {
	return askInOrder(ctx, o, repo, func(ctx context.Context, s source) (int64, error) {
		return s.endpoint.statBlob(ctx, s.newRequest(http.MethodHead, "blobs", string(d)))
	})
}

// OffersToAnyone reports whether the registry itself confirms a blob to a client with no credentials.
func (o *Origin) OffersToAnyone(ctx context.Context, repo oci.Repo, d oci.Digest) bool {
	r := o.homeSource(repo).newRequest(http.MethodHead, "blobs", string(d))
	r.anonymous = true
	_, err := o.home.statBlob(ctx, r)
	return r.noteFailure(ctx, err) == nil
}

func (e *endpoint) statBlob(ctx context.Context, r request) (int64, error) {
	var headErr error
	if !e.noBlobHead.Load() {
		var size int64
		size, headErr = e.headBlob(ctx, r)
		conclusive := size != UnknownSize || headErr != nil && !headUnhelpful(headErr)
		if conclusive {
			return size, headErr
		}
	}

	r.method = http.MethodGet
	conn, err := blobRequest{request: r, wanted: span{end: 1}, size: UnknownSize}.connect(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.close()
	if !conn.rangeIgnored {
		_, _ = conn.content.Read(make([]byte, 1)) // Read to its end, the connection can be reused.
	}

	if status := statusOf(headErr); status/100 == 4 || status == http.StatusNotImplemented {
		e.noBlobHead.Store(true)
	}
	return conn.size, nil
}

func (e *endpoint) headBlob(ctx context.Context, r request) (int64, error) {
	resp, err := e.do(ctx, r)
	if err != nil {
		return UnknownSize, err
	}
	discard(resp)
	err = e.checkNotAPage(ctx, resp)
	// Some upstreams say 0 where they mean that they do not know.
	if err != nil || resp.ContentLength <= 0 || gzipped(resp) {
		return UnknownSize, err
	}
	return resp.ContentLength, nil
}
