package uploads

import (
	"context"
	"sync"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
)

const releasePoll = 20 * time.Millisecond

// Release ends repo's holdings of d in the object store. It first waits for the uploads of d
// that are under way, which would bring them back. Release d in the local store before, so that no new one begins.
func (u *Uploader) Release(ctx context.Context, repo oci.Repo, d oci.Digest) error {
	pause.Until(ctx, releasePoll, func() bool { return !u.writers.has(d) || !u.up() })
	return u.config.Objects.Release(ctx, repo, d)
}

// writers counts, for each digest, the calls that may still write it to the object store.
// A call enters before it looks at the local store. The zero value is ready for use.
type writers struct {
	mu     sync.Mutex
	counts map[oci.Digest]int
}

func (w *writers) enter(d oci.Digest) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.counts == nil {
		w.counts = map[oci.Digest]int{}
	}
	w.counts[d]++
}

func (w *writers) leave(d oci.Digest) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts[d]--
	if w.counts[d] == 0 {
		delete(w.counts, d)
	}
}

func (w *writers) has(d oci.Digest) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.counts[d] > 0
}
