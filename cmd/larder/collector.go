package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/larder/larder/internal/pause"
)

// Connections are most of the heap, and Go's default would let it grow to twice what they
// need. Under heavy load memory runs out first, so more processor time is spent on collecting.
const (
	usualGCPercent  = 40
	crowdGCPercent  = 15
	crowdGoroutines = 1000
)

func paceCollector(ctx context.Context) {
	current := 0
	for pause.For(ctx, 100*time.Millisecond) {
		wanted := usualGCPercent
		if runtime.NumGoroutine() > crowdGoroutines {
			wanted = crowdGCPercent
		}
		if wanted != current {
			current = wanted
			debug.SetGCPercent(wanted)
		}
	}
}
