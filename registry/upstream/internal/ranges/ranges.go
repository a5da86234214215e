// Package ranges divides a blob between the connections that download it.
//
// Ranges are handed out in order, so that hashing and clients can follow close behind.
package ranges

import (
	"cmp"
	"slices"
	"time"
)

const (
	minLength = 512 << 10
	// A range lasts for answersInARange times the wait for its answer, and for at least minDuration.
	answersInARange = 8
	minDuration     = 250 * time.Millisecond
	// Further into a blob, a range is at least an eighth of its offset, up to farLength.
	// That keeps the largest layers to some hundred requests.
	farLength = 64 << 20
	alignment = 64 << 10

	// Another connection must find work for minGain beyond twice the wait for its answer. For a takeover
	// it is minTakeoverGain, since the bytes that are on their way to the other connection are lost.
	minGain         = 100 * time.Millisecond
	minTakeoverGain = time.Second
)

// Pace is what a connection can be expected to do.
type Pace struct {
	Latency time.Duration // before its answer
	Rate    float64       // bytes a second from then on
}

// bytesIn is capped, since on loopback a rate can be anything.
func bytesIn(d time.Duration, rate float64) int64 { return int64(min(d.Seconds()*rate, 1<<50)) }

// Length is how long a range that starts at offset should be.
func (p Pace) Length(offset int64) int64 {
	duration := max(answersInARange*p.Latency, minDuration)
	return alignUp(max(bytesIn(duration, p.Rate), min(offset/8, farLength), minLength))
}

func alignUp(n int64) int64 { return (n + alignment - 1) / alignment * alignment }

// Range is the bytes from Start up to, but not including, End.
type Range struct{ Start, End int64 }

// Length is the number of bytes in the range.
func (r Range) Length() int64 { return r.End - r.Start }

// Plan holds the parts of a blob that no connection has taken. Its zero value has none.
type Plan struct{ missing []Range }

// Missing is the number of bytes that no connection has taken.
func (p *Plan) Missing() (bytes int64) {
	for _, r := range p.missing {
		bytes += r.Length()
	}
	return bytes
}

// Add makes a range missing, joined to its neighbours.
func (p *Plan) Add(added Range) {
	if added.Length() <= 0 {
		return
	}
	all := append(p.missing, added) //nolint:gocritic // It replaces p.missing below.
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	p.missing = nil
	for _, r := range all {
		if last := len(p.missing) - 1; last >= 0 && p.missing[last].End == r.Start {
			p.missing[last].End = r.End
		} else {
			p.missing = append(p.missing, r)
		}
	}
}

// TakeAll removes the first missing range, however long it is. There must be one.
func (p *Plan) TakeAll() Range {
	taken := p.missing[0]
	p.missing = p.missing[1:]
	return taken
}

// Take removes the next range for a connection. There must be one. share is that connection's part
// of all that has yet to arrive: by taking no more, the connections finish together.
func (p *Plan) Take(pace Pace, share int64) Range {
	first := &p.missing[0]
	length := min(pace.Length(first.Start), max(share, bytesIn(pace.Latency, pace.Rate), minLength))
	end := alignUp(first.Start + length)
	// A short rest would cost a request of its own.
	if first.End-end < max(length/4, minLength) {
		return p.TakeAll()
	}
	taken := Range{Start: first.Start, End: end}
	first.Start = end
	return taken
}

// WorthAnother reports whether one more connection would end a download sooner, when so many bytes have yet to arrive.
func (p Pace) WorthAnother(bytes int64, connections int) bool {
	return bytes/int64(connections) > bytesIn(2*p.Latency+minGain, p.Rate)
}

// ArrivesInTwoRoundTrips reports whether so many bytes arrive in twice the time that a request waits for its answer.
func (p Pace) ArrivesInTwoRoundTrips(bytes int64) bool { return bytes <= bytesIn(2*p.Latency, p.Rate) }

// Split decides whether a connection at this pace should take over from one that has the given range still to read,
// at the given rate. If so, it returns where that one is to stop, so that both would finish together.
func (p Pace) Split(rest Range, rate float64) (at int64, worthwhile bool) {
	if rest.Length() <= bytesIn(2*p.Latency+minTakeoverGain, rate) {
		return 0, false
	}
	both := float64(rest.Length() + bytesIn(p.Latency, p.Rate))
	kept := int64(both * rate / max(rate+p.Rate, 1))
	// Of a long range it keeps one ordinary length, and the rest is handed out in order.
	kept = min(kept, Pace{Latency: p.Latency, Rate: rate}.Length(rest.Start))
	at = alignUp(rest.Start + max(kept, 1))
	return at, rest.End-at >= alignment
}
