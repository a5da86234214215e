package upstream

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
)

// A request that has waited probeAfter sets off a ping. If that goes unanswered
// too, the upstream hangs, rather than one object, and requests fail at once
// until a later ping is answered. Quick failures need no remembering.
const (
	probeAfter   = 3 * time.Second
	probeTimeout = 4 * time.Second
	hungFor      = 10 * time.Second
)

type health struct {
	probes flight.Group[struct{}, struct{}]

	mu         sync.Mutex
	lastAnswer time.Time
	hungUntil  time.Time
	quota      *Quota
	failure    error           // the last, unless there has been an answer since
	responsive context.Context // ends when the upstream is found to hang
	giveUp     context.CancelFunc
}

// whenHung calls abandon if the upstream is found to hang before stop is called.
func (h *health) whenHung(abandon func()) (stop func() bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.responsive == nil || h.responsive.Err() != nil {
		h.responsive, h.giveUp = context.WithCancel(context.Background())
	}
	return context.AfterFunc(h.responsive, abandon)
}

func (h *health) noteAnswer(header http.Header, ownLogin bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastAnswer, h.hungUntil, h.failure = time.Now(), time.Time{}, nil
	if ownLogin {
		h.quota = cmp.Or(quotaOf(header), h.quota)
	}
}

func (e *endpoint) checkNotHung(ctx context.Context) error {
	e.health.mu.Lock()
	hung := time.Now().Before(e.health.hungUntil)
	e.health.mu.Unlock()
	if !hung {
		return nil
	}
	e.probe(ctx)
	return e.notAnswering()
}

func (e *endpoint) notAnswering() error {
	return oci.Errorf(oci.Timeout, "%s is not answering", e.api.Host)
}

func (e *endpoint) probe(ctx context.Context) {
	e.health.probes.Join(ctx, e.set.owner, struct{}{}, func(ctx context.Context) (struct{}, error) {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		start := time.Now()
		resp, err := e.send(ctx, e.pingRequest(), "")
		if err == nil {
			discard(resp)
		}
		e.health.mu.Lock()
		defer e.health.mu.Unlock()
		e.health.hungUntil = time.Time{}
		if ctx.Err() != nil && e.health.lastAnswer.Before(start) {
			e.health.hungUntil = time.Now().Add(hungFor)
			e.health.giveUp()
		}
		return struct{}{}, nil
	})
}
