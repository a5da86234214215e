package registry

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
)

// sizeTimeout leaves time to answer with the whole blob instead.
const sizeTimeout = 4 * time.Second

func serveBlob(p *pull, repo mirror.Repo) error {
	d := p.route.ref.Digest
	if p.request.Method == http.MethodHead {
		return serveBlobHead(p, repo)
	}
	if wantsWholeBlob(p) {
		repo.PrefetchRestOfImage(p.ctx, d)
	}
	blob, err := repo.Blob(p.ctx, d)
	if err != nil {
		return err
	}
	defer blob.Close()

	p.outcome = blob.Outcome
	if content := blob.Content(); content != nil {
		if _, _, err := wantedSpan(p, wantedRange(p), blob.Size); err != nil {
			return err
		}
		if !describeBlob(p) {
			http.ServeContent(p, p.request, "", time.Time{}, content)
		}
		return nil
	}
	return serveColdBlob(p, blob)
}

func serveBlobHead(p *pull, repo mirror.Repo) (err error) {
	var size int64
	size, p.outcome, err = repo.StatBlob(p.ctx, p.route.ref.Digest)
	if err != nil {
		return err
	}
	if !describeBlob(p) {
		p.Header().Set("Content-Length", strconv.FormatInt(size, 10))
		p.WriteHeader(http.StatusOK)
	}
	return nil
}

func describeBlob(p *pull) (notModified bool) {
	p.Header().Set("Accept-Ranges", "bytes")
	// Ollama expects to be redirected, and takes the blob's address from here even after a 200.
	p.Header()["Location"] = []string{p.request.URL.RequestURI()}
	return describe(p, "application/octet-stream", p.route.ref.Digest)
}

// wantedRange is the Range header, if it applies.
func wantedRange(p *pull) string {
	if condition := p.request.Header.Get("If-Range"); condition != "" && condition != etagOf(p.route.ref.Digest) {
		return ""
	}
	return p.request.Header.Get("Range")
}

// wantsWholeBlob includes the first request of a containerd that fetches in chunks.
func wantsWholeBlob(p *pull) bool {
	wanted := p.request.Header.Get("Range")
	return wanted == "" || wanted == "bytes=0-"
}

func wantedSpan(p *pull, header string, size int64) (span mirror.Span, partial bool, err error) {
	span, partial = parseRange(header, size)
	if partial && span.Start >= size {
		p.Header().Set("Content-Range", fmt.Sprintf("bytes */%d", size))
		err = errUnsatisfiable
	}
	return span, partial, err
}

func serveColdBlob(p *pull, blob *mirror.Blob) error {
	wanted := wantedRange(p)
	if wanted != "" {
		// A range needs the size. If that comes too late, the whole blob is a valid answer.
		ctx, cancel := context.WithTimeoutCause(p.ctx, sizeTimeout, oci.Errorf(oci.Timeout, "the size is not known yet"))
		defer cancel()
		if err := blob.AwaitSize(ctx); err != nil && oci.KindOf(err) != oci.Timeout {
			return err
		}
	}

	span, partial, err := wantedSpan(p, wanted, blob.Size)
	if err != nil {
		return err
	}
	send, err := blob.Prepare(p.ctx, span)
	if err != nil || describeBlob(p) {
		return err
	}

	status, end := http.StatusOK, span.End
	if end == mirror.ToEnd {
		end = blob.Size
	}
	if blob.Size != mirror.UnknownSize {
		p.Header().Set("Content-Length", strconv.FormatInt(end-span.Start, 10))
	}
	if partial {
		status = http.StatusPartialContent
		p.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", span.Start, end-1, blob.Size))
	}
	p.WriteHeader(status)
	return send(p)
}

// parseRange reads a single byte range. For anything else, several ranges
// included, it gives the whole blob, as HTTP allows.
func parseRange(header string, size int64) (span mirror.Span, partial bool) {
	whole := mirror.Span{End: mirror.ToEnd}
	spec, inBytes := strings.CutPrefix(header, "bytes=")
	from, to, hasDash := strings.Cut(strings.TrimSpace(spec), "-")
	if !inBytes || !hasDash || size <= 0 {
		return whole, false
	}

	first, firstErr := strconv.ParseUint(from, 10, 63)
	last, lastErr := strconv.ParseUint(to, 10, 63)
	switch {
	case from == "" && lastErr == nil:
		return mirror.Span{Start: max(0, size-int64(last)), End: size}, true
	case to == "" && firstErr == nil:
		return mirror.Span{Start: int64(first), End: mirror.ToEnd}, true
	case firstErr == nil && lastErr == nil && first <= last:
		return mirror.Span{Start: int64(first), End: min(int64(last), size-1) + 1}, true
	}
	return whole, false
}
