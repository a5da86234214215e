package virtualtime

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Called directly, synctest.Test crashes on this under the race detector.
func TestTimersThatAreDueAtOnceAllFire(t *testing.T) {
	const goroutines, timers = 8, 20_000
	before := runtime.GOMAXPROCS(0)
	var fired atomic.Int64
	Test(t, func(*testing.T) {
		var group sync.WaitGroup
		for range goroutines {
			group.Go(func() {
				for range timers {
					<-time.After(0)
				}
				fired.Add(timers)
			})
		}
		group.Wait()
	})
	if got := fired.Load(); got != goroutines*timers {
		t.Errorf("%d timers fired, want %d", got, goroutines*timers)
	}
	if after := runtime.GOMAXPROCS(0); after != before {
		t.Errorf("the test left %d processors, want %d", after, before)
	}
}
