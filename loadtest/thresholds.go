package loadtest

import (
	"fmt"
	"strings"
	"time"
)

// Thresholds are what each target must meet. Zero turns one off, except that no failure is allowed.
type Thresholds struct {
	MaxErrorRate     float64
	MaxP99           time.Duration
	MaxFirstByteP99  time.Duration
	MinRate          float64
	MaxUpstreamRatio float64
}

// anyNegative also counts a rate or ratio that is not a number.
func (t Thresholds) anyNegative() bool {
	return t.MaxP99 < 0 || t.MaxFirstByteP99 < 0 || !(t.MinRate >= 0 && t.MaxUpstreamRatio >= 0)
}

func (t Thresholds) describe() string {
	parts := []string{fmt.Sprint("error rate up to ", t.MaxErrorRate)}
	if t.MaxP99 > 0 {
		parts = append(parts, fmt.Sprint("p99 of a pull up to ", t.MaxP99))
	}
	if t.MaxFirstByteP99 > 0 {
		parts = append(parts, fmt.Sprint("p99 of the first byte up to ", t.MaxFirstByteP99))
	}
	if t.MinRate > 0 {
		parts = append(parts, fmt.Sprint("at least ", t.MinRate, " pulls a second"))
	}
	if t.MaxUpstreamRatio > 0 {
		parts = append(parts, fmt.Sprint("upstream bytes per byte needed up to ", t.MaxUpstreamRatio))
	}
	return strings.Join(parts, ", ")
}

func (t Thresholds) breaches(r Result, isMirror bool) (found []string) {
	if r.Pulls == 0 {
		return nil
	}
	if r.Failed == r.Pulls {
		found = append(found, "no pull succeeded")
	}
	check := func(breached bool, format string, got, limit float64) {
		if breached {
			found = append(found, fmt.Sprintf(format, got, limit))
		}
	}
	errorRate := ratio(float64(r.Failed), float64(r.Pulls))
	check(errorRate > t.MaxErrorRate, "the error rate is %.4g, over %.4g", errorRate, t.MaxErrorRate)
	checkTime := func(name string, got float64, limit time.Duration) {
		if limit > 0 && got > limit.Seconds() {
			found = append(found, fmt.Sprintf("the p99 of %s is %s, over %s", name, seconds(got), limit))
		}
	}
	checkTime("a pull", r.Pull.P99, t.MaxP99)
	checkTime("the first byte", r.FirstByte.P99, t.MaxFirstByteP99)
	check(r.PullsPerSecond < t.MinRate, "the rate is %.4g pulls a second, under %.4g", r.PullsPerSecond, t.MinRate)
	if t.MaxUpstreamRatio > 0 && isMirror {
		check(r.Upstream.PerByteNeeded > t.MaxUpstreamRatio,
			"upstream bytes per byte needed are %.4g, over %.4g", r.Upstream.PerByteNeeded, t.MaxUpstreamRatio)
	}
	return found
}
