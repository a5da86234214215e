// Package throughput learns how many connections to an endpoint are worth having.
//
// Some registries limit each connection, and more connections then bring more bytes a second. Elsewhere
// the link is the limit, and they only share it. A Link tells the two apart from the downloads that run anyway.
package throughput

import (
	"sync"
	"time"
)

const (
	maxConnections = 64
	// A number of connections that added nothing is tried again after retryAfter. All is forgotten after memory.
	retryAfter = time.Minute
	memory     = 15 * time.Minute
	// A sample is halved when it spans more than halfLife, so that it follows the link.
	halfLife = 2 * time.Second
)

// Link holds the measurements of one endpoint. Its zero value is ready for use.
type Link struct {
	mu      sync.Mutex
	meters  map[*Meter]struct{}
	samples [maxConnections + 1]sample // by the number of connections that were bringing bytes

	connectionRate float64
	rateNoted      time.Time
}

// sample is the traffic while a certain number of connections were bringing bytes.
type sample struct {
	bytes    int64
	span     time.Duration
	complete bool // span is long enough to judge by
	updated  time.Time
}

func (s sample) rate() float64 { return float64(s.bytes) / s.span.Seconds() }

// add records one read by one of so many connections. The caller holds l.mu.
func (l *Link) add(connections, bytes int, took, enough time.Duration) {
	s := &l.samples[min(connections, maxConnections)]
	if time.Since(s.updated) > retryAfter {
		*s = sample{}
	}
	if s.span > halfLife {
		s.bytes /= 2
		s.span /= 2
	}
	s.bytes += int64(bytes)
	s.span += took / time.Duration(connections)
	s.complete = s.complete || s.span >= enough
	s.updated = time.Now()
}

// Advice is what the measurements say.
type Advice struct {
	// Connections is how many to have at most. It may be a number to try out.
	Connections int
	// Spare is set if more connections have brought more throughput, with no end found to that.
	Spare bool
}

// Advice doubles the connections for as long as that adds throughput, and then stays at the last number that did.
func (l *Link) Advice() Advice {
	l.mu.Lock()
	defer l.mu.Unlock()

	var fewest, best int
	for n, s := range l.samples {
		if !s.complete || time.Since(s.updated) > memory {
			continue
		}
		switch {
		case best == 0:
			fewest = n
			best = n
		case l.adds(best, n):
			best = n
		case !clearlyMore(best, n) || time.Since(s.updated) > retryAfter:
		case best == fewest:
			// Nothing has shown that even so many are needed.
			return Advice{Connections: max(1, best/2)}
		default:
			return Advice{Connections: best}
		}
	}
	return Advice{Connections: 2 * max(1, best), Spare: best > 0 && clearlyMore(fewest, best)}
}

// adds reports whether going from few to many connections brought at least half of the most that it could.
func (l *Link) adds(few, many int) bool {
	gain := l.samples[many].rate()/l.samples[few].rate() - 1
	most := float64(many)/float64(few) - 1
	return gain >= most/2
}

// clearlyMore reports whether two numbers of connections differ by more than the noise in their throughput.
func clearlyMore(few, many int) bool { return 2*many >= 3*few }

// Idle is the number of open responses that are paused or stalled, and so take nothing from the link.
func (l *Link) Idle() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.meters) - l.flowing(time.Now())
}

// flowing counts the responses that are bringing bytes. The caller holds l.mu.
func (l *Link) flowing(now time.Time) (count int) {
	for m := range l.meters {
		if m.flows(now) {
			count++
		}
	}
	return count
}

// NoteConnectionRate remembers the bytes a second of one connection, for the next download to begin with.
func (l *Link) NoteConnectionRate(rate float64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.connectionRate = rate
	l.rateNoted = time.Now()
}

// ConnectionRate returns what was noted last, unless that is long ago.
func (l *Link) ConnectionRate() (rate float64, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.connectionRate, time.Since(l.rateNoted) < memory
}
