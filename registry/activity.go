package registry

import (
	"sync/atomic"
	"time"

	"github.com/larder/larder/internal/traffic"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
)

// Activity records what the pull API has done since it started.
type Activity struct {
	started                      time.Time
	hits, misses, failed, served atomic.Int64
	lastHour                     traffic.Hour
	clients                      clientLog
	failures                     failureLog
}

// Pulls sums up an Activity. Its lists have the latest first.
type Pulls struct {
	Since time.Time `json:"since"`
	// Hits are the requests that the cache answered, stale ones included.
	Hits        int64     `json:"hits"`
	Misses      int64     `json:"misses"`
	Failed      int64     `json:"failed"`
	ServedBytes int64     `json:"servedBytes"`
	Failures    []Failure `json:"failures"`
	// Clients are those of the last hour.
	Clients []Client `json:"clients"`
	// LastHour has the oldest minute first.
	LastHour []traffic.Minute `json:"lastHour"`
}

// NewActivity returns an empty Activity.
func NewActivity() *Activity {
	return &Activity{started: time.Now(), clients: newClientLog()}
}

func (a *Activity) noteServed(p *pull) {
	if p.outcome == mirror.Miss {
		a.misses.Add(1)
		a.lastHour.Add(traffic.Miss, p.sent)
	} else {
		a.hits.Add(1)
		a.lastHour.Add(traffic.Hit, p.sent)
	}
	a.clients.note(p)
}

func (a *Activity) noteFailure(p *pull, result string, err error) {
	// Tools ask for referrers without knowing whether there are any.
	if p.route.kind == noRoute || p.route.kind == referrersRoute && oci.KindOf(err) == oci.NotFound {
		return
	}
	a.failed.Add(1)
	a.lastHour.Add(traffic.Failure, p.sent)
	a.failures.note(p, result, err)
}

// Pulls reports from memory.
func (a *Activity) Pulls() Pulls {
	return Pulls{
		Since:       a.started,
		Hits:        a.hits.Load(),
		Misses:      a.misses.Load(),
		Failed:      a.failed.Load(),
		ServedBytes: a.served.Load(),
		Failures:    a.failures.recent(),
		Clients:     a.clients.recent(),
		LastHour:    a.lastHour.Since(a.started),
	}
}
