package waves

import (
	"slices"
	"time"

	"github.com/larder/larder/internal/bounded"
)

// window is how many nodes may pull at once. It widens while that costs little time, and narrows when
// pulls slow down, which means that a link is full. So no bandwidth has to be configured.
type window struct {
	size, minSize int
	// growth is the most that one finished node adds.
	growth int
	// slowdown is how many times as long as in a narrow window a pull may take.
	slowdown float64
	// baseline are the times of the last pulls in a narrow window. They are measured again
	// whenever the window is back there, as when later nodes are slower than the first.
	baseline []time.Duration
}

// note takes in a finished pull, which began as one of so many.
func (w *window) note(took time.Duration, concurrent int) {
	if concurrent <= w.minSize || len(w.baseline) == 0 {
		w.baseline = bounded.Append(w.baseline, took, w.minSize)
	}
	// On a full link, the time of a pull is in proportion to the number of pulls.
	fits := int(w.slowdown*float64(concurrent)*float64(median(w.baseline))/float64(took) + 0.5)
	if fits > w.size {
		w.size = min(fits, w.size+w.growth)
	} else if fits < concurrent {
		w.size = max(fits, w.size-1, w.minSize)
	}
}

// median is the lower one, if there are two.
func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[(len(times)-1)/2]
}
