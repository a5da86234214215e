package upstream

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/upstream/internal/ranges"
)

const (
	maxExtras = 15
	// A download is reviewed often while it is young, and then ever more rarely.
	shortestReview, longestReview = 5 * time.Millisecond, 250 * time.Millisecond
	// A connection is slow if the others are slowFactor times as fast. It is silent after silentFor beyond two answers.
	slowFactor = 4
	silentFor  = 2 * time.Second
	// An extra connection takes over a tail once the link has had room for roomFor. One measurement may be chance.
	roomFor = 200 * time.Millisecond
)

// keepReviewing adds connections whenever they are worth having, until stop is called.
func (d *Download) keepReviewing(sink Sink) (stop func()) {
	ctx, cancel := context.WithCancel(d.ctx)
	var reviewer background.Group
	reviewer.Go(func() {
		started := time.Now()
		for {
			d.addExtras(sink)
			if !pause.For(ctx, min(max(time.Since(started)/16, shortestReview), longestReview)) {
				return
			}
		}
	})
	return func() {
		cancel()
		reviewer.Wait()
	}
}

// parts lists what the connections are reading. The caller holds d.mu, as for all that follows but addExtras and copyExtra.
func (d *Download) parts() []*part {
	parts := slices.Collect(maps.Keys(d.extras))
	if d.mainPart != nil {
		parts = append(parts, d.mainPart)
	}
	return parts
}

// review updates how many extra connections may be tried, and the rate that can be expected of one.
func (d *Download) review() {
	from := d.blob.preferred()
	link := &from.endpoint.capacity.link
	if from != d.reviewed {
		d.reviewed = from
		d.maxExtras = maxExtras
		d.rate, d.rateKnown = link.ConnectionRate()
		d.finishedRate = 0
	}
	if from.avoidRanges.Load() || d.blob.corruptBefore || d.Size <= oneRequest {
		d.maxExtras = 0
	}

	var rates []float64
	if d.finishedRate > 0 {
		rates = append(rates, d.finishedRate)
	}
	for _, p := range d.parts() {
		if rate, known := p.rate(); known {
			rates = append(rates, rate)
		}
	}
	if len(rates) > 0 {
		slices.Sort(rates)
		d.rate = rates[len(rates)/2]
		d.rateKnown = true
		link.NoteConnectionRate(d.rate)
	}
}

func (d *Download) noteFinished(p *part) {
	if rate, known := p.rate(); known && p.rest.Length() == 0 {
		d.finishedRate = rate
	}
}

func (d *Download) pace() ranges.Pace {
	pace := ranges.Pace{Latency: d.reviewed.endpoint.health.usualLatency(), Rate: assumedRate}
	if d.rateKnown {
		pace.Rate = d.rate
	}
	return pace
}

// outstanding is the number of bytes that have yet to arrive.
func (d *Download) outstanding() int64 {
	bytes := d.plan.Missing()
	for _, p := range d.parts() {
		bytes += p.rest.Length()
	}
	return bytes
}

// takeRange gives the next range to a connection that has none. Something must be missing.
func (d *Download) takeRange() ranges.Range {
	if d.maxExtras == 0 || !d.reviewed.endpoint.capacity.splits() {
		return d.plan.TakeAll()
	}
	connections := len(d.parts()) + 1
	if d.pace().WorthAnother(d.outstanding(), connections) {
		// More may be added while this range is read.
		advised := d.reviewed.endpoint.capacity.link.Advice().Connections
		connections = max(connections, min(2*connections, advised, d.maxExtras+1))
	}
	return d.plan.Take(d.pace(), d.outstanding()/int64(connections))
}

// addExtras starts the extra connections that are worth having now.
// Each does one range, so that other downloads get their share.
func (d *Download) addExtras(sink Sink) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.review()
	d.changed.Broadcast()
	if !d.reviewed.endpoint.capacity.wouldAdd() {
		d.lastFull = time.Now()
	}

	if d.reviewed.standingRefusal() != nil {
		return
	}

	// An idle main connection comes first.
	for d.mainPart != nil && d.rateKnown && len(d.extras) < d.maxExtras && d.ctx.Err() == nil {
		var slowest *part
		var splitAt int64
		if d.plan.Missing() == 0 {
			slowest, splitAt = d.slowest()
			if slowest == nil || time.Since(d.lastFull) < roomFor {
				return
			}
		}

		wanted := extraRequest{urgent: sink.Urgent(), continuesMain: len(d.extras) == 0 && d.runsOut()}
		ctx, giveBack, ok := d.reviewed.endpoint.capacity.tryExtra(retry.Never(d.ctx), wanted)
		if !ok {
			return
		}
		if slowest != nil {
			d.shorten(slowest, splitAt)
		}
		d.startExtra(ctx, sink, d.takeRange(), giveBack)
	}
}

// runsOut reports whether the link would stand idle unless the next range is asked for now.
func (d *Download) runsOut() bool {
	if d.plan.Missing() == 0 || d.maxExtras == 0 {
		return false
	}
	pace := d.pace()
	return !slices.ContainsFunc(d.parts(), func(p *part) bool { return !pace.ArrivesInTwoRoundTrips(p.rest.Length()) })
}

func (d *Download) startExtra(ctx context.Context, sink Sink, r ranges.Range, giveBack func()) {
	ctx, abandon := context.WithCancel(ctx)
	stream := d.blob.newStream(ctx, span{r.Start, r.End}, extraRange)
	stream.Size = d.Size
	p := newPart(stream)
	p.abandon = abandon
	d.extras[p] = struct{}{}
	background.Go(func() {
		defer abandon()
		d.copyExtra(sink, p, giveBack)
		d.addExtras(sink)
	})
}

func (d *Download) copyExtra(sink Sink, p *part, giveBack func()) {
	start := p.stream.pos
	var readErr error
	writeErr := background.Catch(func() (err error) {
		defer p.stream.Close() //nolint:errcheck // Only read.
		readErr, err = d.copyPart(sink, p)
		return err
	})

	refused := readErr != nil && p.stream.pos == start && p.stream.ctx.Err() == nil
	giveBack()
	if writeErr != nil {
		d.fail(writeErr)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	d.plan.Add(p.rest)
	if readErr == nil {
		d.noteFinished(p)
	}
	if refused {
		// Those that are being served have shown that so many are allowed.
		others := len(d.extras) - 1
		d.maxExtras = min(d.maxExtras, max(d.maxExtras/2, others))
	}
	delete(d.extras, p)
	d.changed.Broadcast()
}

// slowest finds the part that would finish last, among those that are worth splitting, and where to split it.
func (d *Download) slowest() (slowest *part, splitAt int64) {
	var longest float64
	for _, p := range d.parts() {
		// Otherwise the bytes pile up in the buffers of its socket, and would all be lost.
		if p.meter == nil || !p.meter.SenderLimits() {
			continue
		}
		rate, _ := p.rate()
		at, worthwhile := d.pace().Split(p.rest, rate)
		seconds := float64(p.rest.Length()) / max(rate, 1)
		if worthwhile && seconds > longest {
			slowest = p
			splitAt = at
			longest = seconds
		}
	}
	return slowest, splitAt
}

// shorten ends a part early, and makes its tail missing.
func (d *Download) shorten(p *part, at int64) {
	d.plan.Add(ranges.Range{Start: at, End: p.rest.End})
	p.rest.End = at
	p.stream.end.Store(at)
}

// takeOverForMain finds the idle main connection some work, and reports whether there was any.
func (d *Download) takeOverForMain() bool {
	for p := range d.extras {
		if p.rest.Length() > 0 && p.silence() > 2*d.pace().Latency+silentFor {
			d.shorten(p, p.rest.Start)
			p.abandon()
			return true
		}
	}

	slowest, splitAt := d.slowest()
	if slowest == nil {
		return false
	}
	// On a link that is full, it would only share the link with that connection.
	rate, _ := slowest.rate()
	if rate*slowFactor > d.rate && !d.reviewed.endpoint.capacity.wouldAdd() {
		return false
	}
	d.shorten(slowest, splitAt)
	return true
}
