package mirror

import (
	"context"
	"time"

	"github.com/larder/larder/registry/oci"
)

const (
	maxOffers = 4096
	// offerTTL is how long the origin's answer stands, and offerTimeout how long a client waits for it.
	offerTTL     = 10 * time.Second
	offerTimeout = 500 * time.Millisecond
)

type offer struct {
	open        bool
	from, until time.Time
}

// OriginOffers reports whether a node with no credentials could fetch a blob
// from the upstream itself now. In doubt it says no.
func (r Repo) OriginOffers(ctx context.Context, d oci.Digest) bool {
	if last, _ := r.mirror.offers.Get(r.key(d)); time.Now().After(last.from) && time.Now().Before(last.until) {
		return last.open && r.origin.Healthy()
	}
	ctx, cancel := context.WithTimeout(ctx, offerTimeout)
	defer cancel()
	open, err := r.mirror.offerChecks.Join(ctx, r.mirror.owner, r.key(d), func(ctx context.Context) (bool, error) {
		// Later clients do not wait for an origin that is slow to say.
		r.mirror.offers.Add(r.key(d), offer{from: time.Now().Add(offerTimeout), until: time.Now().Add(offerTTL)})
		open := r.origin.OffersToAnyone(ctx, r.name, d)
		r.mirror.offers.Add(r.key(d), offer{open: open, until: time.Now().Add(offerTTL)})
		return open, nil
	}).Wait(ctx)
	return err == nil && open
}
