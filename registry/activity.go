package registry

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
)

const (
	maxFailures = 50
	maxClients  = 10_000
	maxAgent    = 60
	lately      = time.Hour
)

// Activity records what the pull API has done since it started.
type Activity struct {
	started              time.Time
	hits, misses, served atomic.Int64
	clients              *lru.Cache[string, visit]

	mu       sync.Mutex
	failures []Failure
}

// Client is an address that has begun a pull. It is a node's, unless a proxy stands between.
type Client struct {
	Address   string    `json:"address"`
	Agent     string    `json:"agent"`
	Reference string    `json:"reference"`
	Time      time.Time `json:"time"`
}

// visit is a client's latest pull. It is put into words only when someone asks, since every hit would pay for that.
type visit struct {
	address, agent string
	reference      oci.Reference
	time           time.Time
}

func (v visit) client() Client {
	return Client{Address: v.address, Agent: v.agent, Reference: v.reference.String(), Time: v.time}
}

// Failure is the latest of a run of requests that failed in the same way.
type Failure struct {
	Time      time.Time `json:"time"`
	Reference string    `json:"reference"`
	Client    string    `json:"client"`
	Result    string    `json:"result"`
	Cause     string    `json:"cause"`
	Count     int       `json:"count"`
}

// Pulls sums up an Activity. Its lists have the latest first.
type Pulls struct {
	Since time.Time `json:"since"`
	// Hits are the requests that the cache answered, stale ones included.
	Hits        int64     `json:"hits"`
	Misses      int64     `json:"misses"`
	ServedBytes int64     `json:"servedBytes"`
	Failures    []Failure `json:"failures"`
	// Clients are those of the last hour.
	Clients []Client `json:"clients"`
}

// NewActivity returns an empty Activity.
func NewActivity() *Activity {
	clients := bounded.NewLRU[string, visit](maxClients)
	return &Activity{started: time.Now(), clients: clients}
}

func hostOf(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr) // The server has made it.
	return host
}

func (a *Activity) noteServed(p *pull) {
	if p.outcome == mirror.Miss {
		a.misses.Add(1)
	} else {
		a.hits.Add(1)
	}
	// Only a pull's first request, so that the others take no lock.
	if p.route.kind == manifestRoute && (p.request.Method == http.MethodHead || p.route.ref.Tag != "") {
		v := visit{address: hostOf(p.request), agent: p.request.UserAgent(), reference: p.route.ref, time: p.start}
		if len(v.agent) > maxAgent {
			v.agent = fmt.Sprintf("%.*s", maxAgent, v.agent)
		}
		a.clients.Add(v.address, v)
	}
}

func (a *Activity) noteFailure(p *pull, result string, err error) {
	// Tools ask for referrers without knowing whether there are any.
	if p.route.kind == noRoute || p.route.kind == referrersRoute && oci.KindOf(err) == oci.NotFound {
		return
	}
	f := Failure{
		Time:      time.Now(),
		Reference: p.subject(),
		Client:    hostOf(p.request),
		Result:    result,
		Cause:     fmt.Sprintf("%.500s", err),
		Count:     1,
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	i := slices.IndexFunc(a.failures, func(old Failure) bool {
		return old.Reference == f.Reference && old.Result == f.Result
	})
	if i >= 0 {
		f.Count += a.failures[i].Count
		a.failures = slices.Delete(a.failures, i, i+1)
	}
	a.failures = slices.Insert(a.failures[:min(len(a.failures), maxFailures-1)], 0, f)
}

// Pulls reports from memory.
func (a *Activity) Pulls() Pulls {
	clients := []Client{}
	for _, v := range slices.Backward(a.clients.Values()) {
		if time.Since(v.time) <= lately {
			clients = append(clients, v.client())
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	return Pulls{
		Since:       a.started,
		Hits:        a.hits.Load(),
		Misses:      a.misses.Load(),
		ServedBytes: a.served.Load(),
		Failures:    append([]Failure{}, a.failures...),
		Clients:     clients,
	}
}
