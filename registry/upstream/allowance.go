package upstream

import (
	"math"
	"sync"
	"time"
)

const (
	// Refusals less than burstGap apart are one event, and count once.
	burstGap = 5 * time.Second
	// A limit on connections rises by one every raiseEvery, and is forgotten after allowanceLife.
	raiseEvery    = time.Minute
	allowanceLife = 15 * time.Minute
)

// allowance records what an endpoint has been found to allow a download: ranges, and how many connections.
// Its zero value allows everything.
type allowance struct {
	mu      sync.Mutex
	serving int // blob responses that are being read now

	limit        int
	refused      time.Time // when a connection was last refused
	rangeRefused time.Time
}

// beginResponse counts a blob response until end is called.
func (a *allowance) beginResponse() (end func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.serving++
	a.limit = max(a.limit, a.serving)
	return sync.OnceFunc(func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.serving--
	})
}

func (a *allowance) responses() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.serving
}

// noteRefusedConnection lowers the limit to the number of responses that were being served
// beside the refused request. before is that number at the time the request was sent. If there
// were none, the number of connections was not the reason.
func (a *allowance) noteRefusedConnection(before int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	served := max(before, a.serving)
	if served == 0 {
		return
	}
	if time.Since(a.refused) > burstGap {
		a.limit = 0
	}
	a.limit = max(a.limit, served)
	a.refused = time.Now()
}

func (a *allowance) noteRefusedRange() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rangeRefused = time.Now()
}

// connections is the number of blob connections up to which optional ones may be opened.
func (a *allowance) connections() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	if age := time.Since(a.refused); age < allowanceLife {
		return a.limit + int(age/raiseEvery)
	}
	return math.MaxInt
}

func (a *allowance) takesRanges() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return time.Since(a.rangeRefused) >= allowanceLife
}
