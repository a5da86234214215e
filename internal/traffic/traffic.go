// Package traffic counts the requests of the last hour, minute by minute.
package traffic

import (
	"sync/atomic"
	"time"
)

const minutesKept = 60

// Outcome is how a request ended.
type Outcome int

// The outcomes.
const (
	Hit Outcome = iota
	Miss
	Failure
	outcomes
)

// Minute is the requests that ended in one minute.
type Minute struct {
	Start  time.Time `json:"start"`
	Hits   int64     `json:"hits"`
	Misses int64     `json:"misses"`
	Failed int64     `json:"failed"`
	// HitBytes were sent from the cache, and MissBytes while they were being downloaded.
	HitBytes  int64 `json:"hitBytes"`
	MissBytes int64 `json:"missBytes"`
}

// Hour is ready for use as its zero value. It takes no lock, since every hit passes through it.
type Hour struct {
	slots [minutesKept]atomic.Pointer[counters]
}

type counters struct {
	minute          int64 // since 1970
	requests, bytes [outcomes]atomic.Int64
}

func minuteOf(t time.Time) int64 { return t.Unix() / 60 }

// Add counts a request that has just ended.
func (h *Hour) Add(outcome Outcome, bytes int64) {
	c := h.countersOf(minuteOf(time.Now()))
	c.requests[outcome].Add(1)
	c.bytes[outcome].Add(bytes)
}

func (h *Hour) countersOf(minute int64) *counters {
	slot := &h.slots[minute%minutesKept]
	c := slot.Load()
	if c == nil || c.minute != minute {
		slot.CompareAndSwap(c, &counters{minute: minute}) // If it fails, another request has just done the same.
		c = slot.Load()
	}
	return c
}

// Since gives the minutes of the last hour that are not before start, oldest first. The last one is not over yet.
func (h *Hour) Since(start time.Time) []Minute {
	now := minuteOf(time.Now())
	minutes := []Minute{}
	for minute := max(minuteOf(start), now-minutesKept+1); minute <= now; minute++ {
		m := Minute{Start: time.Unix(minute*60, 0).UTC()}
		if c := h.slots[minute%minutesKept].Load(); c != nil && c.minute == minute {
			m.Hits = c.requests[Hit].Load()
			m.Misses = c.requests[Miss].Load()
			m.Failed = c.requests[Failure].Load()
			m.HitBytes = c.bytes[Hit].Load()
			m.MissBytes = c.bytes[Miss].Load()
		}
		minutes = append(minutes, m)
	}
	return minutes
}
