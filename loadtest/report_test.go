package loadtest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestSummarySaysWhichTargetWasFaster(t *testing.T) {
	target := func(name string, median float64, failed int) Result {
		return Result{Name: name, Pulls: 10, Failed: failed, Seconds: 2, Pull: Percentiles{P50: median, P99: median}}
	}
	slow := target("a", 0.1, 0)
	slow.Breaches = Thresholds{MaxP99: time.Millisecond}.breaches(slow, true)

	for _, c := range []struct {
		targets []Result
		want    string
	}{
		{
			[]Result{target("a", 0.4, 0), target("b", 0.1, 0), target("c", 1, 0)},
			"b was 4.0 times as fast as a: its median pull took 100ms, against 400ms for a and 1s for c.",
		},
		{
			[]Result{target("a", 0.1, 0), target("b", 0.102, 0)},
			"a was about as fast as b: its median pull took 100ms, against 102ms for b.",
		},
		{
			[]Result{target("dead", 0, 10), target("b", 1, 0)},
			"b completed 10 pulls in 2s, and its median pull took 1s. dead completed no pull.",
		},
		{
			[]Result{target("a", 1, 9), target("b", 2, 0)},
			"a was 2.0 times as fast as b, counting only the pulls that succeeded: " +
				"its median pull took 1s, against 2s for b. 9 of the 10 pulls from a failed.",
		},
		{
			[]Result{slow},
			"a completed 10 pulls in 2s, and its median pull took 100ms. " +
				"a missed a threshold: the p99 of a pull is 100ms, over 1ms.",
		},
	} {
		assert.Equal(t, c.want, Report{Targets: c.targets}.Summary())
	}
}

func TestPullTimeHasAGapWhereNoPullSucceeded(t *testing.T) {
	timeline := []Interval{{End: 1, P95: 2}, {End: 2, P95: 1}, {End: 3, Failed: 5}, {End: 4, P95: 2}}
	pullTime := charts[2]
	s := pullTime.scaleOf([]Result{{Timeline: timeline}})
	assert.Equal(t, "M0.0 0.0H70.0L70.0 75.0H140.0M210.0 0.0H280.0", pullTime.line(timeline, s))
	assert.Empty(t, pullTime.line([]Interval{{End: 1, Failed: 5}}, s))
}
