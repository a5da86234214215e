package upstream

import (
	"slices"
	"strings"

	"github.com/larder/larder/registry/oci"
)

// ReposAt gives the mirror's names for a repository that a registry knows as path. host is the name of an
// upstream, or the host in one of its URLs. Repositories that the mirror may not use are left out.
func (s *Set) ReposAt(host, path string) (repos []oci.Repo) {
	host = oci.CanonicalHost(host)
	add := func(upstream, name string) {
		repo, err := oci.NewRepo(upstream, name)
		if err == nil {
			_, err = s.OriginOf(repo)
		}
		if err == nil && !slices.Contains(repos, repo) {
			repos = append(repos, repo)
		}
	}
	if !s.Named(host) {
		add(host, path) // A wildcard has no URL.
	}
	for _, o := range s.named {
		for _, e := range o.endpoints {
			name, underPrefix := strings.CutPrefix(path, e.repoPrefix)
			if underPrefix && (o.name == host || oci.CanonicalHost(e.api.Host) == host) {
				add(o.name, name)
			}
		}
	}
	slices.SortFunc(repos, func(a, b oci.Repo) int { return strings.Compare(a.String(), b.String()) })
	return repos
}
