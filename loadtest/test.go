package loadtest

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/larder/larder/loadtest/internal/node"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

// Test is a plan with its upstream running.
type Test struct {
	plan Plan
	up   *registrytest.Upstream // nil with real images
	// dial, if set, makes the nodes' connections. Tests in virtual time use it.
	dial func(ctx context.Context, network, address string) (net.Conn, error)

	stage                   atomic.Pointer[string]
	pulls, failed, received atomic.Int64
}

// Start starts the built-in upstream, if a completed plan needs it. The caller must call Close.
func Start(plan Plan) (t *Test, err error) {
	t = &Test{plan: plan}
	t.stage.Store(new("starting"))
	if len(plan.Images) == 0 {
		t.up, err = plan.Upstream.start()
	}
	return t, err
}

// UpstreamURL is where the built-in upstream listens, or "".
func (t *Test) UpstreamURL() string {
	if t.up == nil {
		return ""
	}
	return t.up.URL
}

// Close stops the built-in upstream.
func (t *Test) Close() {
	if t.up != nil {
		t.up.Stop()
	}
}

// Progress says how far the test has come. It may be called at any time.
func (t *Test) Progress() (stage string, pulls, failed, bytes int64) {
	return *t.stage.Load(), t.pulls.Load(), t.failed.Load(), t.received.Load()
}

// Run takes the targets in turn, round after round, so that a change in the
// machine's speed falls on all alike. If ctx ends, it reports on what has run.
func (t *Test) Run(ctx context.Context, targets []string) (Report, error) {
	tallies := make([]*tally, len(targets))
	for i, text := range targets {
		target, err := parseTarget(text, t.UpstreamURL())
		if err != nil {
			return Report{}, err
		}
		tallies[i] = &tally{target: target, needed: map[oci.Digest]int64{}, errors: map[string]*ErrorCount{}}
	}
	for round := range t.plan.Rounds {
		for _, tally := range tallies {
			stage := fmt.Sprintf("%s, round %d of %d", tally.name, round+1, t.plan.Rounds)
			if err := t.round(ctx, tally, stage); err != nil && ctx.Err() == nil {
				tally.problem = err.Error()
			}
		}
	}
	return t.report(tallies, ctx.Err() != nil), nil
}

func (t *Test) round(ctx context.Context, tally *tally, stage string) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	p := t.plan
	options := node.Options{
		Target:   tally.url,
		ByPath:   p.ByPath && !tally.origin,
		Platform: p.Platform,
		Username: p.Username,
		Password: p.Password,
		NoVerify: p.NoVerify,
		Dial:     t.dial,
	}
	r := &round{test: t, tally: tally, images: p.Images, options: options}

	t.stage.Store(new(stage + ": preparing"))
	if t.up != nil {
		r.images = p.Upstream.generate(t.up, p.Platform)
	}
	if p.Scenario != rollout && p.Scenario != churn {
		if err := r.warmUp(ctx); err != nil {
			return err
		}
	}
	t.stage.Store(&stage)
	r.options.ResolveOnly = p.Scenario == resolve
	r.options.Received = &t.received
	if t.up == nil {
		r.measure(ctx)
		return nil
	}
	t.up.ResetCounts()
	defer p.Upstream.injectFaults(t.up)()
	r.measure(ctx)
	tally.upstreamRequests += t.up.Count(registrytest.Match{})
	tally.upstreamBytes += t.up.BytesSent(registrytest.Match{})
	if r.stopped.Load() {
		return t.up.Resume()
	}
	return nil
}

func (r *round) warmUp(ctx context.Context) error {
	for _, ref := range r.images {
		ctx, cancel := context.WithTimeout(ctx, r.test.plan.PullTimeout)
		err := node.Pull(ctx, r.options, ref).Err
		cancel()
		if err != nil {
			return fmt.Errorf("the pull that was to warm %s failed: %w", ref, err)
		}
	}
	return nil
}

// pullOnce times a pull from when it was meant to start.
func (r *round) pullOnce(ctx context.Context, ref oci.Reference, planned time.Time) {
	lag := time.Since(planned)
	pulling, cancel := context.WithTimeout(ctx, r.test.plan.PullTimeout)
	defer cancel()
	outcome := node.Pull(pulling, r.options, ref)
	if ctx.Err() != nil && outcome.Err != nil { // Left out, these would hide a target that hangs.
		outcome.Err = node.Unfinished(time.Since(planned))
	}
	r.test.pulls.Add(1)
	if outcome.Err != nil {
		r.test.failed.Add(1)
	}
	r.tally.add(sample{
		at:        r.tally.elapsed + time.Since(r.start),
		total:     time.Since(planned),
		firstByte: outcome.FirstByte.Sub(planned),
		lag:       lag,
	}, outcome)
}
