package throughput

import "time"

const (
	// A response is paused if it has not been read for pauseGap, and stalled if a read has taken stallGap.
	pauseGap = 50 * time.Millisecond
	stallGap = time.Second
	// A response that ends early has a rate if it has brought enoughBytes.
	enoughBytes = 512 << 10
	// What holds a response back is known after longEnough.
	longEnough = 200 * time.Millisecond
)

// Meter times the reads of one response.
type Meter struct {
	link *Link
	// window is the shortest time that a rate is measured over. For as long again
	// after a start or a pause, reads show the buffers and not the link.
	window time.Duration

	// The rest is guarded by link.mu.
	reading bool
	last    time.Time // when a read or a pause last ended
	settles time.Time
	total   traffic
	early   traffic       // what came in the first window
	between time.Duration // the time that was not spent in reads
}

type traffic struct {
	bytes int64
	spent time.Duration
}

func (t traffic) rate() float64 { return float64(t.bytes) / max(t.spent, time.Millisecond).Seconds() }

// NewMeter starts to measure a response from an endpoint that takes latency to answer. The caller must call Close.
func (l *Link) NewMeter(latency time.Duration) *Meter {
	m := &Meter{link: l, window: min(max(latency/2, 20*time.Millisecond), 250*time.Millisecond)}
	m.restart(time.Now())

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.meters == nil {
		l.meters = map[*Meter]struct{}{}
	}
	l.meters[m] = struct{}{}
	return m
}

func (m *Meter) restart(now time.Time) {
	m.last = now
	m.settles = now.Add(m.window)
}

// BeginRead comes before each read, and EndRead after it.
func (m *Meter) BeginRead() {
	now := time.Now()
	m.link.mu.Lock()
	defer m.link.mu.Unlock()
	if !m.flows(now) {
		m.restart(now)
	}
	m.between += now.Sub(m.last)
	m.reading = true
}

// EndRead counts the time since the read before, so a disk that cannot keep up looks like a link that is full.
func (m *Meter) EndRead(bytes int) {
	now := time.Now()
	m.link.mu.Lock()
	defer m.link.mu.Unlock()

	took := now.Sub(m.last)
	if bytes > 0 && m.flows(now) && !m.last.Before(m.settles) {
		m.link.add(m.link.flowing(now), bytes, took, m.window)
	}
	m.total.bytes += int64(bytes)
	m.total.spent += took
	if m.total.spent <= m.window {
		m.early = m.total
	}
	m.last = now
	m.reading = false
}

func (m *Meter) flows(now time.Time) bool {
	if m.reading {
		return now.Sub(m.last) < stallGap
	}
	return now.Sub(m.last) < pauseGap
}

// Rate is the response's bytes a second, pauses left out. It is not known at first, unless the response has ended.
func (m *Meter) Rate() (rate float64, known bool) {
	m.link.mu.Lock()
	defer m.link.mu.Unlock()
	spent := m.total.spent + m.waiting()
	if spent >= 2*m.window {
		return traffic{bytes: m.total.bytes - m.early.bytes, spent: spent - m.early.spent}.rate(), true
	}
	_, open := m.link.meters[m]
	return m.total.rate(), !open && m.total.bytes >= enoughBytes
}

// SenderLimits reports whether the response's time goes on waiting for bytes, and not on dealing with them.
func (m *Meter) SenderLimits() bool {
	m.link.mu.Lock()
	defer m.link.mu.Unlock()
	spent := m.total.spent + m.waiting()
	return spent >= longEnough && m.between < spent/4
}

// Waiting is how long the read under way has taken so far.
func (m *Meter) Waiting() time.Duration {
	m.link.mu.Lock()
	defer m.link.mu.Unlock()
	return m.waiting()
}

func (m *Meter) waiting() time.Duration {
	if !m.reading {
		return 0
	}
	return time.Since(m.last)
}

// Close ends the measuring.
func (m *Meter) Close() {
	m.link.mu.Lock()
	defer m.link.mu.Unlock()
	delete(m.link.meters, m)
}
