package loadtest

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/larder/larder/loadtest/internal/node"
	"github.com/larder/larder/registry/oci"
)

// timelinePoints is how many intervals a chart has at most.
const timelinePoints = 40

type sample struct {
	at, total, firstByte, lag time.Duration
	bytes                     int64
	failed                    bool
}

// tally gathers one target's rounds. It keeps every sample, so percentiles are exact.
type tally struct {
	target
	problem                    string
	elapsed, cpu               time.Duration
	upstreamRequests           int
	upstreamBytes, neededBytes int64

	mu      sync.Mutex
	samples []sample
	needed  map[oci.Digest]int64 // in this round
	errors  map[string]*ErrorCount
}

func (t *tally) add(s sample, outcome node.Outcome) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.bytes = outcome.Bytes
	s.failed = outcome.Err != nil
	t.samples = append(t.samples, s)
	for _, d := range outcome.Content {
		t.needed[d.Digest] = d.Size
	}
	if s.failed {
		cause := node.Cause(outcome.Err)
		if t.errors[cause] == nil {
			t.errors[cause] = &ErrorCount{Cause: cause, Example: outcome.Err.Error()}
		}
		t.errors[cause].Count++
	}
}

func (t *tally) endRound(elapsed, cpu time.Duration) {
	t.elapsed += elapsed
	t.cpu += cpu
	for _, size := range t.needed {
		t.neededBytes += size
	}
	clear(t.needed)
}

// percentiles are by nearest rank, over the pulls that succeeded.
func percentiles(samples []sample, of func(sample) time.Duration) Percentiles {
	var values []time.Duration
	for _, s := range samples {
		if !s.failed {
			values = append(values, of(s))
		}
	}
	if len(values) == 0 {
		return Percentiles{}
	}
	slices.Sort(values)
	rank := func(percent int) float64 { return values[(len(values)*percent+99)/100-1].Seconds() }
	return Percentiles{P50: rank(50), P95: rank(95), P99: rank(99), Max: rank(100)}
}

func wholePull(s sample) time.Duration { return s.total }

// timeline sorts pulls into intervals by when they ended.
func (t *tally) timeline() []Interval {
	buckets := make([][]sample, min(timelinePoints, int(math.Ceil(math.Sqrt(float64(len(t.samples)))))))
	for _, s := range t.samples {
		i := min(len(buckets)-1, int(float64(len(buckets))*float64(s.at)/float64(t.elapsed)))
		buckets[i] = append(buckets[i], s)
	}
	intervals := make([]Interval, len(buckets))
	for i, bucket := range buckets {
		width := t.elapsed.Seconds() / float64(len(buckets))
		intervals[i] = Interval{End: float64(i+1) * width, P95: percentiles(bucket, wholePull).P95}
		for _, s := range bucket {
			intervals[i].BytesPerSecond += float64(s.bytes) / width
			if s.failed {
				intervals[i].Failed++
			} else {
				intervals[i].PullsPerSecond += 1 / width
			}
		}
	}
	return intervals
}
