// Package virtualtime runs tests on the clock of testing/synctest, safely under the race detector.
package virtualtime

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

// Test runs test on a clock that moves only when every goroutine waits.
//
// In Go 1.26, all timers of such a test share one state in the race detector, with no
// lock. Two that fire on different processors at once crash the program
// (https://go.dev/issue/78156). So under the race detector, the program keeps to one
// processor while any such test runs. The detector goes by synchronization and not by
// timing, so it still finds races.
func Test(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if raceDetector {
		processors.limit()
		defer processors.restore()
	}
	synctest.Test(t, test) //nolint:forbidigo // This is the one safe caller.
}

var processors processorLimit

// processorLimit keeps the program on one processor for as long as any test needs that.
type processorLimit struct {
	mu     sync.Mutex
	tests  int
	before int
}

func (p *processorLimit) limit() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tests == 0 {
		p.before = runtime.GOMAXPROCS(1)
	}
	p.tests++
}

func (p *processorLimit) restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tests--
	if p.tests == 0 {
		runtime.GOMAXPROCS(p.before)
	}
}
