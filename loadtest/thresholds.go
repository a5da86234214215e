package loadtest

import (
	"fmt"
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
	check(t.MaxP99 > 0 && r.Pull.P99 > t.MaxP99.Seconds(),
		"the p99 of a pull is %.4g s, over %.4g s", r.Pull.P99, t.MaxP99.Seconds())
	check(t.MaxFirstByteP99 > 0 && r.FirstByte.P99 > t.MaxFirstByteP99.Seconds(),
		"the p99 of the first byte is %.4g s, over %.4g s", r.FirstByte.P99, t.MaxFirstByteP99.Seconds())
	check(r.PullsPerSecond < t.MinRate, "the rate is %.4g pulls a second, under %.4g", r.PullsPerSecond, t.MinRate)
	if t.MaxUpstreamRatio > 0 && isMirror {
		check(r.Upstream.PerByteNeeded > t.MaxUpstreamRatio,
			"upstream bytes for each byte needed are %.4g, over %.4g", r.Upstream.PerByteNeeded, t.MaxUpstreamRatio)
	}
	return found
}
