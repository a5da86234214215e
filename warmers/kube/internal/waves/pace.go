package waves

import (
	"time"

	"github.com/larder/larder/internal/bounded"
)

const (
	// firstPerZone nodes of each zone make the first wave.
	firstPerZone = 2

	// An agent that has not taken its turn by then is held to be dead, until it does.
	answerWithin = 3 * time.Second
	// A pull is slow if it takes this many times as long as the usual one, and at least minSlow.
	slowFactor = 2
	minSlow    = 5 * time.Second
	// Until some node has finished, a pull is slow after this time and that of its bytes at this rate.
	firstSlowAfter = 30 * time.Second
	firstSlowRate  = 2 << 20

	maxAnswerDoublings = 3
	maxSlowDoublings   = 10
	// failedWaves times the first wave must fail, and no node succeed, for the image to count as faulty.
	failedWaves = 4

	// recentPulls are those whose median is the usual time.
	recentPulls = 9
)

// pace is all that is remembered of a group between steps. A new server starts without it.
type pace struct {
	window window
	recent []time.Duration
	// unfinished are the turns of the nodes that have neither the images nor a failure yet, by node.
	unfinished map[string]*turnTiming
}

type turnTiming struct {
	given time.Time
	// concurrent is how many turns the window had then. It is 0 for one that says nothing about the window.
	concurrent int
}

func newPace(sharing bool, firstWave int) *pace {
	// A pod's pull from the mirror then takes about twice as long as it would otherwise.
	w := window{size: firstWave, growth: 1, slowdown: 2}
	if sharing {
		// The window stays ahead of the nodes to copy from, unless those turn out not to serve.
		w = window{size: 4 * firstWave, growth: 2, slowdown: 3}
	}
	return &pace{window: w}
}

// finish takes in the time of a node that now has the images.
func (p *pace) finish(node string, took time.Duration) {
	timing := p.unfinished[node]
	if timing == nil || took == 0 {
		return
	}
	p.recent = bounded.Append(p.recent, took, recentPulls)
	if timing.concurrent > 0 {
		p.window.note(took, timing.concurrent)
	}
}

// slowAfter is the time after which a pull of that many bytes is slow.
func (p *pace) slowAfter(size int64) time.Duration {
	if len(p.recent) == 0 {
		return firstSlowAfter + time.Duration(size/firstSlowRate)*time.Second
	}
	return max(minSlow, slowFactor*median(p.recent))
}
