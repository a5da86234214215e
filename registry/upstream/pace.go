package upstream

import (
	"errors"
	"net/http"
	"sync"
	"time"
)

// A body is too slow when it stays under its floor for two windows in a row. One slow window
// may be a pause. The window doubles with each reconnection for slowness, so
// a link that is simply slow is reconnected ever more rarely, and never given up.
const (
	firstWindow  = 2500 * time.Millisecond
	maxDoublings = 16

	// A body that can be resumed has a floor of a fiftieth of the endpoint's usual speed, within these bounds.
	lowestFloor, highestFloor = 4 << 10, 256 << 10
	// Any other starts again from its first byte, so it must be far slower still.
	restartFloor = 256

	// minSample is the least that a finished body must have had to say anything about speed.
	minSample = 256 << 10
)

var errTooSlow = errors.New("the response is far too slow")

// watch holds the settings that decide when a slow body is given up.
type watch struct {
	// slowReconnects is how many times the same content has been found too slow.
	slowReconnects int
	// hasAlternative, if set, reports whether there is another source. A silent body is then given up sooner.
	hasAlternative func() bool
	// extra is set for an extra connection, which is then also given up while it waits for its headers.
	extra bool
}

func (w watch) window() time.Duration { return firstWindow << min(w.slowReconnects, maxDoublings) }

// speed is a moving average of the bytes a second on one of an endpoint's connections.
type speed struct {
	mu      sync.Mutex
	average float64
}

func (s *speed) add(sample float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.average == 0 {
		s.average = sample
	}
	s.average += (sample - s.average) / 4
}

func (s *speed) get() float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.average
}

// pace measures one body. Only time spent waiting for it counts.
type pace struct {
	usual     *speed
	window    time.Duration
	resumable bool
	left      int64 // negative if the length is not known

	bytes       int64
	waited      time.Duration
	slowWindows int
}

func newPace(resp *http.Response, w watch, usual *speed) *pace {
	return &pace{
		usual:     usual,
		window:    w.window(),
		left:      resp.ContentLength,
		resumable: resp.StatusCode == http.StatusPartialContent || resp.Header.Get("Accept-Ranges") == "bytes",
	}
}

// observe records a read. At the end of a window it returns the bytes a second, and whether to reconnect.
func (p *pace) observe(n int, took time.Duration) (rate float64, tooSlow bool) {
	p.bytes += int64(n)
	p.left -= int64(n)
	p.waited += took
	if p.waited < p.window {
		return 0, false
	}

	rate = float64(p.bytes) / p.waited.Seconds()
	p.bytes, p.waited = 0, 0
	nearlyDone := p.left >= 0 && float64(p.left) <= rate*2*p.window.Seconds()
	p.slowWindows++
	if rate >= p.floor() || nearlyDone {
		p.slowWindows = 0
	}
	p.usual.add(rate)
	return rate, p.slowWindows >= 2
}

func (p *pace) floor() float64 {
	if !p.resumable {
		return restartFloor
	}
	return min(max(p.usual.get()/50, lowestFloor), highestFloor)
}

func (p *pace) finish() {
	if p.bytes >= minSample && p.waited > 0 {
		p.usual.add(float64(p.bytes) / p.waited.Seconds())
	}
}
