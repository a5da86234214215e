package upstream

import (
	"context"
	"errors"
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

var errQuotaKept = errors.New("kept for live pulls")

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

// Quota returns the last quota that one of the upstream's endpoints stated, or nil.
func (o *Origin) Quota() *Quota {
	for _, e := range o.endpoints {
		if quota := e.quota(); quota != nil {
			return quota
		}
	}
	return nil
}

func (e *endpoint) quota() *Quota {
	e.health.mu.Lock()
	defer e.health.mu.Unlock()
	return e.health.quota
}

// SparingManifest is Manifest for work that can wait: it fails as rate-limited
// rather than use the part of a quota that is left to live pulls.
func (o *Origin) SparingManifest(ctx context.Context, ref oci.Reference) (oci.Manifest, error) {
	return askInOrder(ctx, o, ref.Repo, func(ctx context.Context, s source) (oci.Manifest, error) {
		return s.sparingManifest(ctx, ref)
	})
}

func (s source) sparingManifest(ctx context.Context, ref oci.Reference) (oci.Manifest, error) {
	e := s.endpoint
	if quota := e.quota(); s.client != anonymous || quota == nil || time.Since(quota.seen) >= quotaRecheck {
		return s.manifest(ctx, ref)
	}
	// One at a time, so that each sees what the last one left.
	release, err := e.quotaTurn.Take(ctx, s.repo)
	if err != nil {
		return oci.Manifest{}, err
	}
	defer release()
	if quota := e.quota(); quota.Remaining <= quota.Limit/quotaReserve {
		err := oci.Errorf(oci.RateLimited, "%s has %d of its %d pulls left, which are %w",
			e.upstream.name, quota.Remaining, quota.Limit, errQuotaKept)
		err.RetryAt = time.Now().Add(quotaRecheck)
		return oci.Manifest{}, err
	}
	return s.manifest(ctx, ref)
}
