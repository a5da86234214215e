package loadtest

import (
	"cmp"
	"fmt"
	"net"
	"runtime"
	"slices"
	"time"

	"github.com/larder/larder/loadtest/internal/node"
)

// Report is the outcome of a test. Times are in seconds.
type Report struct {
	Scenario    string    `json:"scenario"`
	Load        string    `json:"load"`
	Ended       time.Time `json:"ended"`
	Interrupted bool      `json:"interrupted,omitempty"`
	Settings    []Setting `json:"settings"`
	Targets     []Result  `json:"targets"`
}

// Result is one target's figures, over all its rounds.
type Result struct {
	Name           string       `json:"name"`
	Pulls          int          `json:"pulls"`
	Failed         int          `json:"failed"`
	Seconds        float64      `json:"seconds"`
	Bytes          int64        `json:"bytes"`
	PullsPerSecond float64      `json:"pullsPerSecond"` // of those that succeeded
	BytesPerSecond float64      `json:"bytesPerSecond"`
	Pull           Percentiles  `json:"pull"`
	FirstByte      Percentiles  `json:"firstByte"`
	Errors         []ErrorCount `json:"errors"`
	// Upstream is known only with the built-in upstream.
	Upstream *UpstreamUse `json:"upstream,omitempty"`
	// VersusFirst is set on every target but the first.
	VersusFirst *Ratios `json:"versusFirst,omitempty"`
	// GeneratorCPU is the share of this machine's cores that the test itself used.
	GeneratorCPU float64 `json:"generatorCpu"`
	// Bottleneck says why the figures may be the generator's limit, and not the target's.
	Bottleneck string `json:"bottleneck,omitempty"`
	// Problem says why a round could not run, and Caveat why the scenario may not have happened.
	Problem  string     `json:"problem,omitempty"`
	Caveat   string     `json:"caveat,omitempty"`
	Breaches []string   `json:"breaches,omitempty"`
	Timeline []Interval `json:"timeline"`
}

// Percentiles describe the pulls that succeeded.
type Percentiles struct {
	P50 float64 `json:"p50"`
	P95 float64 `json:"p95"`
	P99 float64 `json:"p99"`
	Max float64 `json:"max"`
}

// ErrorCount is the failed pulls of one cause.
type ErrorCount struct {
	Cause   string `json:"cause"`
	Count   int    `json:"count"`
	Example string `json:"example"`
}

// UpstreamUse is what a target asked of the built-in upstream.
type UpstreamUse struct {
	Requests int   `json:"requests"`
	Bytes    int64 `json:"bytes"`
	// PerByteNeeded is Bytes over the size of the distinct content that was pulled.
	PerByteNeeded float64 `json:"perByteNeeded"`
}

// Ratios are a target's figures over the first target's.
type Ratios struct {
	PullsPerSecond float64 `json:"pullsPerSecond"`
	PullP50        float64 `json:"pullP50"`
	PullP99        float64 `json:"pullP99"`
	FirstByteP50   float64 `json:"firstByteP50"`
}

// Interval is the pulls that ended in one stretch of a target's time.
type Interval struct {
	End            float64 `json:"end"`
	PullsPerSecond float64 `json:"pullsPerSecond"`
	BytesPerSecond float64 `json:"bytesPerSecond"`
	P95            float64 `json:"p95"` // 0 if no pull succeeded
	Failed         int     `json:"failed"`
}

func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}

func (t *Test) report(tallies []*tally, interrupted bool) Report {
	report := Report{
		Scenario:    t.plan.Scenario,
		Load:        t.plan.describeLoad(),
		Settings:    t.plan.settings(tallies),
		Ended:       time.Now(),
		Interrupted: interrupted,
	}
	for i, tally := range tallies {
		r := tally.result()
		if t.up != nil {
			r.Upstream = &UpstreamUse{
				Requests:      tally.upstreamRequests,
				Bytes:         tally.upstreamBytes,
				PerByteNeeded: ratio(float64(tally.upstreamBytes), float64(tally.neededBytes)),
			}
		}
		if i > 0 {
			first := report.Targets[0]
			r.VersusFirst = &Ratios{
				PullsPerSecond: ratio(r.PullsPerSecond, first.PullsPerSecond),
				FirstByteP50:   ratio(r.FirstByte.P50, first.FirstByte.P50),
				PullP50:        ratio(r.Pull.P50, first.Pull.P50),
				PullP99:        ratio(r.Pull.P99, first.Pull.P99),
			}
		}
		r.Breaches = t.plan.Thresholds.breaches(r, !tally.origin)
		r.Problem = tally.problem
		r.Caveat = t.caveat(r)
		report.Targets = append(report.Targets, r)
	}
	return report
}

func (t *Test) caveat(r Result) string {
	switch {
	case r.Upstream == nil || r.Pulls == 0:
	case r.Upstream.Requests == 0 && r.Failed == r.Pulls:
		return "it never reached the built-in upstream"
	case t.plan.Scenario == outage && r.Upstream.Requests == 0:
		return "it had not asked the upstream before that stopped halfway, and may not have noticed: " +
			"run for longer than it trusts a tag"
	case t.plan.Scenario == churn && r.Upstream.PerByteNeeded <= 1:
		return "nothing was fetched twice, so its cache did not churn: use more or larger images, or a longer run"
	}
	return ""
}

func (t *tally) result() Result {
	r := Result{
		Name:         t.name,
		Pulls:        len(t.samples),
		Seconds:      t.elapsed.Seconds(),
		Errors:       []ErrorCount{},
		Timeline:     t.timeline(),
		Pull:         percentiles(t.samples, wholePull),
		FirstByte:    percentiles(t.samples, func(s sample) time.Duration { return s.firstByte }),
		GeneratorCPU: ratio(t.cpu.Seconds(), t.elapsed.Seconds()*float64(runtime.GOMAXPROCS(0))),
	}
	for _, s := range t.samples {
		r.Bytes += s.bytes
	}
	for _, count := range t.errors {
		r.Errors = append(r.Errors, *count)
		r.Failed += count.Count
	}
	slices.SortFunc(r.Errors, func(a, b ErrorCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Cause, b.Cause))
	})
	r.PullsPerSecond = ratio(float64(r.Pulls-r.Failed), r.Seconds)
	r.BytesPerSecond = ratio(float64(r.Bytes), r.Seconds)
	r.Bottleneck = t.bottleneck(r.GeneratorCPU)
	return r
}

const (
	busy       = 0.8
	busyShared = 0.5 // where the target has to make do with the rest
	lateStart  = 100 * time.Millisecond
)

func (t *tally) bottleneck(cpu float64) string {
	local := t.url.Hostname() == "localhost" || net.ParseIP(t.url.Hostname()).IsLoopback()
	var late int
	for _, s := range t.samples {
		if s.lag > lateStart {
			late++
		}
	}
	switch {
	case t.errors[node.GeneratorLimit] != nil:
		return "it ran out of sockets"
	case cpu > busy:
		return fmt.Sprintf("it used %.0f%% of its cores", 100*cpu)
	case local && cpu > busyShared:
		return fmt.Sprintf("it used %.0f%% of the cores that it shares with the target", 100*cpu)
	case late > len(t.samples)/100:
		return fmt.Sprintf("it started %d pulls more than %s late", late, lateStart)
	}
	return ""
}
