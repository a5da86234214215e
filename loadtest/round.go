package loadtest

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/larder/larder/loadtest/internal/node"
	"github.com/larder/larder/registry/oci"
)

// maxInFlight bounds a run at a fixed rate. Pulls that wait for it are timed from their planned start all the same.
const maxInFlight = 5000

// round is one target's turn.
type round struct {
	test    *Test
	tally   *tally
	images  []oci.Reference
	options node.Options
	start   time.Time
	stopped atomic.Bool // set once the upstream has been stopped

	mu      sync.Mutex
	started int
	random  *rand.Rand
	popular *rand.Zipf
}

func (r *round) measure(ctx context.Context) {
	r.random = rand.New(rand.NewPCG(1, 2)) // Every target gets the same sequence.
	r.popular = rand.NewZipf(r.random, 1.2, 1, uint64(len(r.images)-1))
	cpu := cpuTime()
	r.start = time.Now()
	if r.test.plan.Rate > 0 {
		r.atRate(ctx)
	} else {
		r.byNodes(ctx)
	}
	elapsed := time.Since(r.start)
	if r.test.plan.Rate > 0 && ctx.Err() == nil { // The last pull has a whole slot of the schedule, like the others.
		elapsed = max(elapsed, time.Duration(float64(r.started)/r.test.plan.Rate*float64(time.Second)))
	}
	r.tally.endRound(elapsed, cpuTime()-cpu)
}

// next gives the image for a pull that is due at the given time, unless the round is over.
func (r *round) next(due time.Time) (ref oci.Reference, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	done := float64(r.started) / float64(r.test.plan.Pulls)
	if r.test.plan.Duration > 0 {
		done = max(done, float64(due.Sub(r.start))/float64(r.test.plan.Duration))
	}
	if done >= 1 {
		return ref, false
	}
	if r.test.plan.Scenario == outage && done >= 0.5 && !r.stopped.Swap(true) {
		r.test.up.Stop()
	}
	r.started++
	switch r.test.plan.Scenario {
	case rollout:
		return r.images[(r.started-1)/r.test.plan.Nodes%len(r.images)], true
	case churn:
		return r.images[r.random.IntN(len(r.images))], true
	}
	return r.images[r.popular.Uint64()], true
}

func (r *round) byNodes(ctx context.Context) {
	var nodes sync.WaitGroup
	for range r.test.plan.Nodes {
		// Taken here, so that one quick node cannot do the first pulls of the others.
		ref, ok := r.next(r.start)
		nodes.Go(func() {
			for ; ok && ctx.Err() == nil; ref, ok = r.next(time.Now()) {
				r.pullOnce(ctx, ref, time.Now())
			}
		})
	}
	nodes.Wait()
}

func (r *round) atRate(ctx context.Context) {
	var pulls sync.WaitGroup
	defer pulls.Wait()
	inFlight := make(chan struct{}, maxInFlight)
	for n := 0; ; n++ {
		planned := r.start.Add(time.Duration(float64(n) / r.test.plan.Rate * float64(time.Second)))
		ref, ok := r.next(planned)
		// A generator that has fallen behind still stops on time.
		if !ok || r.test.plan.Duration > 0 && time.Since(r.start) > r.test.plan.Duration+time.Second {
			return
		}
		select {
		case <-time.After(time.Until(planned)):
		case <-ctx.Done():
			return
		}
		inFlight <- struct{}{}
		pulls.Go(func() {
			r.pullOnce(ctx, ref, planned)
			<-inFlight
		})
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It cannot fail for this process.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
