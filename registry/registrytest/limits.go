package registrytest

import (
	"net/http"
	"time"
)

// withinRate applies RequestInterval. A refused request does not use up a turn.
func (u *Upstream) withinRate() bool {
	if u.options.RequestInterval == 0 {
		return true
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.lastAdmitted) < u.options.RequestInterval {
		return false
	}
	u.lastAdmitted = time.Now()
	return true
}

// sendBlob applies MaxBlobRequests and RangeStatus.
func (x exchange) sendBlob(mediaType string, b Blob) {
	open := x.upstream.blobRequests.Add(1)
	defer x.upstream.blobRequests.Add(-1)
	limit := x.upstream.options.MaxBlobRequests
	switch {
	case limit > 0 && open > int64(limit):
		refuse(x, http.StatusTooManyRequests, "TOOMANYREQUESTS")
	case x.upstream.options.RangeStatus != 0 && x.request.Header.Get("Range") != "":
		http.Error(x, "Range is not allowed", x.upstream.options.RangeStatus)
	default:
		x.send(mediaType, b)
	}
}
