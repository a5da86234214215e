package upstream

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
)

// A request that has waited pingAfter sets off a ping. If nothing at all is answered for
// pingTimeout more, the endpoint hangs, rather than one object, and new requests fail at
// once. Those under way go on, since it may only be slow. Quick failures need no remembering.
const (
	pingAfter   = 3 * time.Second
	pingTimeout = 6 * time.Second
	// pingEvery lets a new ping go beside one whose connection may be dead.
	pingEvery = 4 * time.Second
	// silenceLife is how long after the last ping an endpoint is given a fresh start.
	silenceLife = 20 * time.Second
)

type health struct {
	mu         sync.Mutex
	lastAnswer time.Time
	latency    time.Duration // of the slowest recent answers
	failure    error         // the last, unless a call has gone well since
	checked    time.Time     // when a call or a probe last ended
	probe      probeState

	lastPing    time.Time
	silentSince time.Time // when the first ping went out that no answer has followed; zero if there is none
	pingExpired bool      // since then, one has waited out the stall timeout

	sinceRecovery context.Context // ends when a hung endpoint answers promptly again
	noteRecovery  context.CancelFunc
}

func (h *health) noteAnswer(took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.silence() > pingTimeout && took < pingAfter && h.noteRecovery != nil {
		h.noteRecovery()
	}
	h.lastAnswer = time.Now()
	h.latency = max(took, h.latency/2)
	h.endSilence()
}

// onRecovery calls abandon if a hung endpoint comes back before stop is called. A request
// that is still waiting by then is on a dead connection, and does better to start again.
func (h *health) onRecovery(abandon func()) (stop func() bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sinceRecovery == nil || h.sinceRecovery.Err() != nil {
		h.sinceRecovery, h.noteRecovery = context.WithCancel(context.Background())
	}
	return context.AfterFunc(h.sinceRecovery, abandon)
}

func (h *health) usualLatency() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.latency
}

func (h *health) hasAnswered() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.lastAnswer.IsZero()
}

func (h *health) endSilence() {
	h.silentSince = time.Time{}
	h.pingExpired = false
}

// silence is how long the endpoint has left its pings unanswered. The caller holds h.mu.
func (h *health) silence() time.Duration {
	if h.silentSince.IsZero() || time.Since(h.lastPing) > silenceLife {
		return 0
	}
	return time.Since(h.silentSince)
}

// silent reports whether a ping is waiting for its answer.
func (h *health) silent() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.silence() > 0
}

// hung reports whether the endpoint has been silent for far longer than it usually
// takes, and whether that is certain, as opposed to a slowness not seen before.
func (h *health) hung() (hung, certain bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	silence := h.silence()
	certain = silence > 0 && h.pingExpired
	return certain || silence > max(pingTimeout, 2*h.latency), certain
}

func (h *health) beginPing() (due bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.lastPing) < pingEvery {
		return false
	}
	if h.silence() == 0 {
		h.silentSince = time.Now()
		h.pingExpired = false
	}
	h.lastPing = time.Now()
	return true
}

func (h *health) endPing(started time.Time, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil && oci.KindOf(h.failure) == oci.Timeout {
		h.failure = nil
	}
	if oci.KindOf(err) != oci.Timeout {
		h.endSilence()
	} else if h.lastAnswer.Before(started) {
		h.pingExpired = true
	}
}

// pingInBackground looks into why a request is taking so long.
func (e *endpoint) pingInBackground(ctx context.Context) {
	if e.health.beginPing() {
		e.set.owner.Go(ctx, func(ctx context.Context) {
			started := time.Now()
			_, err := e.ping(ctx)
			e.health.endPing(started, err)
		})
	}
}

func (e *endpoint) checkNotHung(ctx context.Context) error {
	hung, certain := e.health.hung()
	if !hung {
		return nil
	}
	e.pingInBackground(ctx)
	cause := fmt.Errorf("%s is not answering", e.api.Host)
	if certain {
		return &oci.Error{Kind: oci.Timeout, Err: cause}
	}
	return retry.Soon(oci.Timeout, time.Now().Add(time.Second), cause)
}

// Hung reports whether no endpoint is answering anything, so that waiting for a
// request under way is of little use. It sets off a ping to those that are not.
func (o *Origin) Hung(ctx context.Context) bool {
	for _, e := range o.endpoints {
		if e.checkNotHung(ctx) == nil {
			return false
		}
	}
	return true
}

// ping returns the answer to a request for /v2/ with no login.
func (e *endpoint) ping(ctx context.Context) (answer, error) {
	resp, err := e.send(ctx, e.pingRequest(), "")
	if err != nil {
		return answer{}, err
	}
	return readAnswer(resp, e.api), nil
}
