package upstream

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/larder/larder/registry/oci"
)

const (
	// One part in quotaReserve of a stated quota is left to live pulls.
	quotaReserve = 4
	quotaRecheck = 10 * time.Minute
)

// Quota is what Docker Hub last said of the manifest pulls that it allows.
type Quota struct {
	Limit     int `json:"limit"`
	Remaining int `json:"remaining"`

	seen time.Time
}

func quotaOf(header http.Header) *Quota {
	remaining, stated := quotaValue(header.Get("Ratelimit-Remaining"))
	if !stated {
		return nil
	}
	limit, _ := quotaValue(header.Get("Ratelimit-Limit"))
	return &Quota{Limit: limit, Remaining: remaining, seen: time.Now()}
}

// quotaValue reads the count from "76;w=21600".
func quotaValue(header string) (int, bool) {
	count, _, _ := strings.Cut(header, ";")
	n, err := strconv.Atoi(count)
	return n, err == nil
}

// Quota returns the last quota that the upstream stated, or nil.
func (o *Origin) Quota() *Quota {
	o.home.health.mu.Lock()
	defer o.home.health.mu.Unlock()
	return o.home.health.quota
}

// SparingManifest is Manifest for work that can wait: it fails as rate-limited
// rather than use the part of a quota that is left to live pulls.
func (o *Origin) SparingManifest(ctx context.Context, ref oci.Reference) (oci.Manifest, error) {
	if quota := o.Quota(); o.client == anonymous && quota != nil && time.Since(quota.seen) < quotaRecheck {
		// One at a time, so that each sees what the last one left.
		o.home.sparing.Lock()
		defer o.home.sparing.Unlock()
		if quota = o.Quota(); quota.Remaining <= quota.Limit/quotaReserve {
			err := oci.Errorf(oci.RateLimited, "%s has %d of its %d pulls left, which are kept for live pulls", o.name, quota.Remaining, quota.Limit)
			err.RetryAt = time.Now().Add(quotaRecheck)
			return oci.Manifest{}, err
		}
	}
	return o.Manifest(ctx, ref)
}
