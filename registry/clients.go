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
	// maxImages is how many images have their last pull remembered.
	maxImages = 20_000
	// childWithin is how soon after an index a client asks for its own platform's manifest.
	childWithin = 10 * time.Second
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
	digest         oci.Digest // of the manifest that it got
	isIndex        bool
}

// leadsTo reports whether a GET by digest is a later step of this pull.
func (v visit) leadsTo(p *pull) bool {
	if v.reference.Repo != p.route.ref.Repo || p.start.Sub(v.time) > childWithin {
		return false
	}
	return v.digest == p.manifest.Digest || v.isIndex && !isIndex(p.manifest)
}

func isIndex(m oci.Manifest) bool {
	return m.MediaType == oci.MediaTypeIndex || m.MediaType == oci.MediaTypeDockerList
}

func (v visit) client() Client {
	return Client{Address: v.address, Agent: v.agent, Reference: v.reference.String(), Time: v.time}
}

// clientLog remembers who has pulled what.
type clientLog struct {
	byAddress *lru.Cache[string, visit]
	byImage   *lru.Cache[oci.Reference, visit]
}

func newClientLog() clientLog {
	return clientLog{
		byAddress: bounded.NewLRU[string, visit](maxClients),
		byImage:   bounded.NewLRU[oci.Reference, visit](maxImages),
	}
}

func hostOf(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr) // The server has made it.
	return host
}

// note records a pull's first request. containerd begins with a HEAD; podman and CRI-O begin with a GET, even by digest.
func (l clientLog) note(p *pull) {
	if p.route.kind != manifestRoute {
		return
	}
	address := hostOf(p.request)
	if p.request.Method == http.MethodGet && p.route.ref.Tag == "" {
		if last, known := l.byAddress.Peek(address); known && last.leadsTo(p) {
			return
		}
	}

	v := visit{
		address:   address,
		agent:     p.request.UserAgent(),
		reference: p.route.ref,
		time:      p.start,
		digest:    p.manifest.Digest,
		isIndex:   isIndex(p.manifest),
	}
	if len(v.agent) > maxAgent {
		v.agent = fmt.Sprintf("%.*s", maxAgent, v.agent)
	}
	l.byAddress.Add(v.address, v)
	l.byImage.Add(oci.Reference{Repo: v.reference.Repo, Digest: v.digest}, v)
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

// LastPull gives the latest pull since the start that got this manifest, by any tag or by digest.
// It is nil if there was none.
func (a *Activity) LastPull(repo oci.Repo, manifest oci.Digest) *Client {
	last, found := a.clients.byImage.Peek(oci.Reference{Repo: repo, Digest: manifest})
	if !found {
		return nil
	}
	return new(last.client())
}
