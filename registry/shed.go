package registry

import (
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/larder/larder/internal/setting"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
)

// shedder sends load past its limit back to the origins. A saturated mirror is
// slower than none, and slowness alone never makes a node fall back.
type shedder struct {
	limit   int64 // 0 for none
	running atomic.Int64
}

// crowd is the number of running blob responses past which connections are not kept open.
const crowd = 256

// admit counts a blob response until done, or refuses it.
func (s *shedder) admit(p *pull, repo mirror.Repo) (done func(), err error) {
	if p.request.Method != http.MethodGet {
		return func() {}, nil
	}
	if s.limit > 0 && s.running.Load() >= s.limit && fallsBack(p) && repo.OriginOffers(p.ctx, p.route.ref.Digest) {
		return nil, oci.Errorf(oci.Overloaded,
			"%d blobs are being sent already (%s); the origin has this one", s.limit, setting.Name("--max-blob-responses"))
	}
	// In a crowd, the connections that nodes keep open between blobs take as much
	// memory as those at work. Without TLS a new one costs next to nothing.
	if s.running.Add(1) > crowd && p.request.TLS == nil {
		p.Header().Set("Connection", "close")
	}
	return func() { s.running.Add(-1) }, nil
}

// fallsBack picks out containerd starting on a blob. Other clients fail the
// pull on a 503, and a resumed blob has been paid for in part.
func fallsBack(p *pull) bool {
	isContainerd := strings.HasPrefix(p.request.UserAgent(), "containerd/")
	return p.route.namespaced && isContainerd && wantsWholeBlob(p)
}
