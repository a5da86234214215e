package reconcile

import (
	"sync"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/warmers/internal/lists"
)

// lane is the work of one list on one host. Each has its own limit, so
// neither a long list nor a slow registry holds up another.
type lane struct {
	list lists.Key
	host string
	// settings is the ID of the list's settings, which an edit can change.
	settings string
}

// lanes run each lane's work in order, a few pieces at a time. An idle lane has no goroutine.
type lanes struct {
	limit   int
	workers *background.Group

	mu   sync.Mutex
	busy map[lane]*backlog
}

type backlog struct {
	work    []func()
	workers int
}

func newLanes(limit int, workers *background.Group) *lanes {
	return &lanes{limit: limit, workers: workers, busy: map[lane]*backlog{}}
}

// submit never waits.
func (l *lanes) submit(key lane, work func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.busy[key]
	if b == nil {
		b = new(backlog)
		l.busy[key] = b
	}
	b.work = append(b.work, work)
	if b.workers < l.limit {
		b.workers++
		l.workers.Go(func() { l.drain(key) })
	}
}

func (l *lanes) drain(key lane) {
	for work := l.next(key); work != nil; work = l.next(key) {
		background.Run(work)
	}
}

// next returns nil when the calling worker is no longer needed.
func (l *lanes) next(key lane) func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.busy[key]
	if len(b.work) > 0 {
		work := b.work[0]
		b.work[0] = nil
		b.work = b.work[1:]
		return work
	}
	b.workers--
	if b.workers == 0 {
		delete(l.busy, key)
	}
	return nil
}
