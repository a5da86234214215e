package registry

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/oci"
)

const (
	maxClients = 10_000
	maxAgent   = 60
	lately     = time.Hour
)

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

// clientLog remembers who has pulled what.
type clientLog struct {
	byAddress *lru.Cache[string, visit]
}

func newClientLog() clientLog {
	return clientLog{byAddress: bounded.NewLRU[string, visit](maxClients)}
}

func hostOf(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr) // The server has made it.
	return host
}

// note records only a pull's first request, so that the others take no lock.
func (l clientLog) note(p *pull) {
	if p.route.kind != manifestRoute || p.request.Method != http.MethodHead && p.route.ref.Tag == "" {
		return
	}
	v := visit{address: hostOf(p.request), agent: p.request.UserAgent(), reference: p.route.ref, time: p.start}
	if len(v.agent) > maxAgent {
		v.agent = fmt.Sprintf("%.*s", maxAgent, v.agent)
	}
	l.byAddress.Add(v.address, v)
}

// recent gives the clients of the last hour, latest first.
func (l clientLog) recent() []Client {
	clients := []Client{}
	for _, v := range slices.Backward(l.byAddress.Values()) {
		if time.Since(v.time) <= lately {
			clients = append(clients, v.client())
		}
	}
	return clients
}
