package mirror

import (
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

const (
	maxRecentNames  = 4096
	maxHostsOfAName = 8
)

// recentHosts has the upstreams under which manifests of a repository name have lately been read.
type recentHosts struct {
	mu     sync.Mutex
	byName *lru.Cache[string, []string]
}

func newRecentHosts() *recentHosts {
	return &recentHosts{byName: bounded.NewLRU[string, []string](maxRecentNames)}
}

func (h *recentHosts) note(repo oci.Repo) {
	h.mu.Lock()
	defer h.mu.Unlock()
	hosts, _ := h.byName.Get(repo.Name)
	if !slices.Contains(hosts, repo.Host) {
		h.byName.Add(repo.Name, bounded.Append(hosts, repo.Host, maxHostsOfAName))
	}
}

// ReposWithBlob gives the repositories of one name, under any upstream, that hold a blob or have a recently
// read manifest that names it. It asks nobody. What is known only through credentials counts if private is set.
func (m *Mirror) ReposWithBlob(name string, d oci.Digest, private bool) (repos []oci.Repo) {
	add := func(repo oci.Repo) {
		if !slices.Contains(repos, repo) {
			repos = append(repos, repo)
		}
	}
	for _, h := range m.store.Holdings(d) {
		if h.Repo.Name == name && h.Role() == storage.AsBlob && (h.Open || private) {
			add(h.Repo)
		}
	}
	hosts, _ := m.recentHosts.byName.Peek(name)
	for _, host := range hosts {
		key := contentKey{repo: oci.Repo{Host: host, Name: name}, digest: d}
		isOpen := m.named.Contains(key)
		key.private = true
		if isOpen || private && m.named.Contains(key) {
			add(key.repo)
		}
	}
	return repos
}
