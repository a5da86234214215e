package server

import (
	"context"
	"net/http"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"github.com/larder/larder/internal/pause"
)

const (
	// Clients count as present for clientsStayFor after a request.
	clientsStayFor = time.Second
	// Steps of warming begin at least one every longestHold, however busy the processors are.
	longestHold = 20 * time.Millisecond
	holdPoll    = time.Millisecond
)

// headroom holds warming back while it would keep clients waiting for a processor. Go has no priorities, and
// with a quick upstream a long list has enough work ready to make every hit queue for tens of milliseconds.
type headroom struct {
	// queued is the number of goroutines that wait for each processor.
	queued    func() float64
	requested atomic.Bool // since the last look

	turn        chan struct{} // has a value while a step is being held; guards lastRequest
	lastRequest time.Time
}

func newHeadroom() *headroom { return &headroom{queued: runQueueLength, turn: make(chan struct{}, 1)} }

func runQueueLength() float64 {
	sample := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64()) / float64(runtime.GOMAXPROCS(0))
}

// watch wraps the handler whose clients come first.
func (h *headroom) watch(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.requested.Store(true)
		next.ServeHTTP(w, r)
	})
}

// await returns when the next step of warming may begin.
func (h *headroom) await(ctx context.Context) {
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
		return
	}

	if h.requested.Swap(false) {
		h.lastRequest = time.Now()
	}
	if time.Since(h.lastRequest) > clientsStayFor {
		return
	}
	// The first pause lets the step before this one show in the queue.
	for start := time.Now(); pause.For(ctx, holdPoll); {
		if h.queued() < 1 || time.Since(start) >= longestHold {
			return
		}
	}
}
