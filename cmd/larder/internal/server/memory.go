package server

import (
	"context"
	"log/slog"
	"math"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// heapShare leaves the rest of the container's memory to what Go does not count, above all the buffers of sockets.
const heapShare = 0.75

// LimitMemory has the garbage collector keep the process within its cgroup's memory limit, unless GOMEMLIMIT is set.
// It follows a limit that changes until ctx ends.
func LimitMemory(ctx context.Context, log *slog.Logger) {
	limit, err := memlimit.Set(memlimit.WithRatio(heapShare), memlimit.WithRefreshInterval(ctx, time.Minute))
	switch {
	case err != nil:
		log.Debug("no memory limit is set", "cause", err)
	case limit < math.MaxInt64:
		log.Info("the garbage collector has a memory limit", "limit", Size(limit))
	}
}
