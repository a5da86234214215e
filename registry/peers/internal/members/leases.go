package members

import (
	"context"
	"sync"
	"time"

	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/storage/shared"
)

const (
	// LeaseLife is how long a lease lasts unless it is renewed.
	LeaseLife = 3 * time.Second
	// LeasePoll is the interval at which to ask for a lease that another replica has.
	LeasePoll = 50 * time.Millisecond
)

// Leases takes and renews leases in one replica's name.
type Leases struct {
	Redis *shared.Redis // may be nil
	Self  string
	Owner *flight.Owner
}

// Take reports whether this replica has got the lease.
func (l Leases) Take(ctx context.Context, key string, life time.Duration) bool {
	lease, _ := l.Redis.Claim(ctx, key, l.Self, "", life)
	return lease.Holder == l.Self
}

// Renew keeps a lease until stop is called, and then releases it if shouldRelease says so.
func (l Leases) Renew(ctx context.Context, key string, shouldRelease func() bool) (stop func()) {
	stopped := make(chan bool, 1)
	l.Owner.Go(ctx, func(ctx context.Context) {
		for {
			select {
			case <-time.After(LeaseLife / 3):
				l.Take(ctx, key, LeaseLife) // If another has it now, both go on, which only costs bytes.
			case release := <-stopped:
				if release {
					l.Redis.Release(ctx, key, l.Self)
				}
				return
			case <-ctx.Done():
				return
			}
		}
	})
	return sync.OnceFunc(func() { stopped <- shouldRelease() })
}
