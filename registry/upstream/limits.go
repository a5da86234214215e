package upstream

import (
	"time"

	"github.com/larder/larder/registry/oci"
)

// Limits shares between replicas the 429s to the mirror's own logins, the anonymous
// one included. A client's are left out, since it could give another's user name.
// Neither method may wait.
type Limits interface {
	Limit(host, user string, until time.Time)
	LimitedUntil(host, user string) time.Time
}

// ShareLimits must come before the first request.
func (s *Set) ShareLimits(limits Limits) { s.limits = limits }

func (e *endpoint) shareLimit(r request, c Credential, until time.Time) {
	if limits := e.set.limits; limits != nil && r.client == anonymous {
		limits.Limit(e.upstream.name, c.Username, until)
	}
}

func (e *endpoint) limitedElsewhere(r request, c Credential) error {
	if limits := e.set.limits; limits != nil && r.client == anonymous {
		if until := limits.LimitedUntil(e.upstream.name, c.Username); time.Now().Before(until) {
			err := oci.Errorf(oci.RateLimited, "%s has answered another replica with 429 Too Many Requests", e.upstream.name)
			err.RetryAt = until
			return err
		}
	}
	return nil
}
