package registry

import (
	"slices"

	"github.com/larder/larder/registry/oci"
)

// repoOfBareBlob chooses the repository for a blob whose request names no upstream. Lazy pullers send such
// requests for every registry, after containerd has read the manifest with ?ns=. Docker sends them for the
// default upstream, which therefore stands unless the blob is known under exactly one other.
func (h *handler) repoOfBareBlob(p *pull) oci.Repo {
	byDefault := p.route.ref.Repo
	if h.gate != nil {
		// A client with a token has said whose credentials it has, and must not be asked to send them elsewhere.
		if claim, valid := h.gate.claimOf(p.request); valid {
			if claim.Repo.Name == p.route.name {
				return claim.Repo
			}
			return byDefault
		}
	}

	reposNamed := func(name string) []oci.Repo { return h.mirror.ReposWithBlob(name, p.route.ref.Digest, h.gate != nil) }
	if slices.Contains(reposNamed(byDefault.Name), byDefault) {
		return byDefault
	}
	known := reposNamed(p.route.name) // It differs where Docker Hub's "library/" has been added.
	if len(known) != 1 {
		return byDefault
	}
	if _, err := h.mirror.Repo(known[0]); err != nil { // It is no longer an upstream.
		return byDefault
	}
	return known[0]
}
