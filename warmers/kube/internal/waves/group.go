package waves

import (
	"cmp"
	"slices"
	"time"

	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// groupKey names the nodes of a job that need the same layers, and get them in the same way.
type groupKey struct {
	job, platform string
	// sharing is set if they copy from each other through Spegel.
	sharing bool
}

// group is those nodes, as one step sees them.
type group struct {
	groupKey
	pace *pace
	// owner and size are the job's.
	owner string
	size  int64

	zones    []*zone
	cordoned []*member // these wait until no other node does
	deferred bool      // some node is neither queued nor has its turn
	// unfinished have their turn. Of them, fromMirror and fromPeers count those that are neither slow nor dead.
	unfinished            []*member
	fromMirror, fromPeers int
	finished, failed      []*member
	// sources are the finished nodes that are fit to copy from, and idle those that may still be free.
	sources int
	idle    []*member
	// seeds are the sources that the mirror has served.
	seeds int
	// given are the turns of this step that count against the window.
	given []*turnTiming
}

type zone struct {
	name    string
	waiting []*member
	started int
}

func (g *group) zone(name string) *zone {
	for _, z := range g.zones {
		if z.name == name {
			return z
		}
	}
	z := &zone{name: name}
	g.zones = append(g.zones, z)
	return z
}

func (g *group) add(m *member, s stage) {
	z := g.zone(m.zone)
	_, hasTurn := m.turns[g.job]
	switch {
	case s == done:
		z.started++
		g.finished = append(g.finished, m)
	case s == failed && hasTurn:
		g.failed = append(g.failed, m)
	case s == failed:
	case hasTurn:
		z.started++
		g.unfinished = append(g.unfinished, m)
	case m.Lease.Report.Blocked != "" || !m.Lease.Report.TakesTurns:
	case m.memory.inheritFrom != nil: // A later step has a write left for what it inherits.
		g.deferred = true
	case m.Cordoned:
		m.queued = true
		g.cordoned = append(g.cordoned, m)
	default:
		m.queued = true
		z.waiting = append(z.waiting, m)
	}
}

func (g *group) firstWave() int { return firstPerZone * len(g.zones) }

// isUnderWay reports whether any node waits for a turn, or has one that counts.
func (g *group) isUnderWay() bool {
	hasQueue := len(g.cordoned) > 0 || slices.ContainsFunc(g.zones, func(z *zone) bool { return len(z.waiting) > 0 })
	return hasQueue || g.deferred || g.fromMirror+g.fromPeers > 0
}

// review learns from the nodes that have finished, and works out which turns and sources count.
func (g *group) review(now time.Time, members map[string]*member) {
	w := &g.pace.window
	w.minSize = g.firstWave()
	w.size = max(w.size, w.minSize)
	for _, m := range g.finished {
		g.pace.finish(m.name, m.took(g.job))
	}

	slowAfter := g.pace.slowAfter(g.size)
	for _, m := range g.finished {
		if !g.sharing || m.took(g.job) > slowAfter {
			continue
		}
		g.idle = append(g.idle, m)
		if m.turns[g.job].Seed {
			g.seeds++
		}
	}
	g.sources = len(g.idle)

	// If every node fails, the image is at fault. Failed nodes then keep their places as slow ones do,
	// or all would use up their turns, and retry together once the fault is mended.
	if len(g.finished) == 0 && len(g.failed) >= failedWaves*g.firstWave() {
		g.unfinished = append(g.unfinished, g.failed...)
	}
	g.countUnfinished(now, slowAfter, members)
}

// countUnfinished leaves out the nodes that are dead or slow. If a whole window is, the fault is hardly
// the nodes', and more of them would make it worse. So the timeouts double with each such window.
func (g *group) countUnfinished(now time.Time, slowAfter time.Duration, members map[string]*member) {
	timings := make(map[string]*turnTiming, len(g.unfinished))
	for _, m := range g.unfinished {
		timings[m.name] = cmp.Or(g.pace.unfinished[m.name], &turnTiming{given: now})
	}
	g.pace.unfinished = timings
	slices.SortFunc(g.unfinished, func(a, b *member) int { return timings[a.name].given.Compare(timings[b.name].given) })

	dead, slow, window := 0, 0, g.pace.window.size
	for _, m := range g.unfinished {
		age := now.Sub(timings[m.name].given)
		_, answered := m.Lease.Report.Jobs[g.job]
		switch {
		case !answered && age > answerWithin<<min(dead/window, maxAnswerDoublings):
			dead++
		case age > slowAfter<<min(slow/window, maxSlowDoublings):
			slow++
		default:
			turn := m.turns[g.job]
			g.count(m, turn, members[turn.Peer])
		}
	}
}

// count has a turn take its place in the group, on its node and on its peer, which may be nil.
func (g *group) count(m *member, turn k8s.Turn, peer *member) {
	m.pullingFor = append(m.pullingFor, g.owner)
	if peer != nil {
		peer.serving = true
	}
	if turn.Peer == "" {
		g.fromMirror++
	} else {
		g.fromPeers++
	}
}

// giveTurn returns the node that has got one, or nil if none may start now.
func (g *group) giveTurn(now time.Time, mirrorHasRoom bool) *member {
	var turn k8s.Turn
	peer := g.idlePeer()
	switch {
	case peer != nil:
		turn = k8s.Turn{Peer: peer.name, Address: peer.Lease.Report.Spegel}
	case mirrorHasRoom && g.wantsMirror():
		turn = k8s.Turn{Seed: g.sharing}
	default:
		return nil
	}
	m := g.takeWaiting(peer)
	if m == nil {
		return nil
	}

	m.setTurn(g.job, turn)
	g.count(m, turn, peer)
	timing := &turnTiming{given: now}
	g.pace.unfinished[m.name] = timing
	if !turn.Seed {
		g.given = append(g.given, timing)
	}
	return m
}

// idlePeer gives each source one node at a time. Spegel alone would choose at random,
// find some sources too busy to answer in time, and send their nodes to the mirror.
func (g *group) idlePeer() *member {
	for len(g.idle) > 0 && g.idle[0].serving {
		g.idle = g.idle[1:]
	}
	if len(g.idle) == 0 || g.fromPeers >= g.pace.window.size {
		return nil
	}
	return g.idle[0]
}

// Where nodes share, the mirror serves two waves: the second saves a wave in the end, and a third hardly would.
// It makes up for a seed that turns out slow or dead, until there are so many sources that one more is no help.
const (
	seededWaves    = 2
	wavesOfSources = 8
)

func (g *group) wantsMirror() bool {
	if !g.sharing {
		return g.fromMirror < g.pace.window.size
	}
	wave := g.firstWave()
	return g.fromMirror < wave && g.seeds+g.fromMirror < seededWaves*wave && g.sources < wavesOfSources*wave
}

// mirrorLimit is how many nodes the mirror can take, as far as this group has lately seen.
func (g *group) mirrorLimit() int {
	if g.sharing || len(g.unfinished) == 0 {
		return g.firstWave()
	}
	return g.pace.window.size
}

// takeWaiting prefers the peer's zone, if there is a peer, and then the zone in which the fewest have started.
func (g *group) takeWaiting(peer *member) *member {
	rank := func(z *zone) int {
		if peer != nil && z.name == peer.zone {
			return -1
		}
		return z.started
	}
	slices.SortStableFunc(g.zones, func(a, b *zone) int { return cmp.Compare(rank(a), rank(b)) })
	for _, z := range g.zones {
		if m := g.takeFree(&z.waiting); m != nil {
			z.started++
			return m
		}
	}
	return g.takeFree(&g.cordoned)
}

// takeFree takes the first node that has room for a turn off a queue, and those before it too.
func (g *group) takeFree(queue *[]*member) *member {
	for len(*queue) > 0 {
		m := (*queue)[0]
		*queue = (*queue)[1:]
		if m.hasRoomFor(g.owner) {
			return m
		}
	}
	return nil
}

// noteWidth tells this step's turns how many run at once.
func (g *group) noteWidth() {
	concurrent := g.fromMirror
	if g.sharing {
		concurrent = g.fromPeers
	}
	for _, timing := range g.given {
		timing.concurrent = concurrent
	}
}
