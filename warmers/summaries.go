package warmers

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/larder/larder/registry/peers"
)

const summaryPatience = time.Second

// summary is a replica's word on one of its lists.
type summary struct {
	Identity string `json:"identity"`
	// Declared is Identity without what the replica's own settings add.
	Declared string `json:"declared"`
	Revision int64  `json:"revision"`
	State    State  `json:"state"`
	Detail   string `json:"detail,omitempty"`
	// Version changes with the list's report.
	Version string `json:"version"`
	Leading bool   `json:"leading,omitempty"`
}

var summariesCall = peers.Call[struct{}, map[string]summary]("summaries")

// summaries are the last that each peer gave, by its URL and then by list.
type summaries struct {
	mu     sync.Mutex
	asked  time.Time
	byPeer map[string]map[string]summary
}

func (w *Warmer) summarize(context.Context, struct{}) (map[string]summary, error) {
	all := map[string]summary{}
	for _, l := range w.all() {
		l.mu.Lock()
		s := l.outline()
		all[l.id()] = summary{Identity: l.identity, Declared: l.specHash, Revision: l.Revision, State: s.State, Detail: s.Detail, Version: l.version, Leading: l.leading}
		l.mu.Unlock()
	}
	return all, nil
}

func (w *Warmer) pollPeers(ctx context.Context) {
	asked := time.Now()
	byPeer := summariesCall.AskAll(ctx, w.Fleet, summaryPatience, struct{}{})
	w.others.mu.Lock()
	defer w.others.mu.Unlock()
	if asked.After(w.others.asked) && ctx.Err() == nil {
		w.others.asked, w.others.byPeer = asked, byPeer
	}
}

func (w *Warmer) summaryAt(peer string, key Key) (s summary, answered bool) {
	w.others.mu.Lock()
	defer w.others.mu.Unlock()
	lists, answered := w.others.byPeer[peer]
	return lists[key.id()], answered
}

// hearFromFleet makes the next fleetStatus current.
func (w *Warmer) hearFromFleet() {
	if w.replicated() {
		w.Fleet.Discover(w.ctx)
		w.pollPeers(w.ctx)
	}
}

// fleetStatus is ready only if the list is so on every live replica.
func (l *list) fleetStatus() Status {
	s, w := l.status(), l.warmer
	if !w.replicated() || s.State == Warming || l.Source == FromAdmission {
		return s
	}
	for _, peer := range w.Fleet.Peers() {
		theirs, answered := w.summaryAt(peer, l.Key)
		switch {
		case !answered && !w.Fleet.Redis.Up(): // Nobody can say whether it lives.
		case answered && theirs.Identity == "" && l.Source == FromFile: // It does not watch that file.
		case theirs.Revision < l.Revision && l.Source == FromAPI, theirs.Declared != l.specHash, theirs.State == Warming:
			s.State, s.Detail = Warming, fmt.Sprintf("waiting for the replica at %s", peer)
			return s
		case theirs.State == Failed && s.State == Ready:
			s.State, s.Detail = Failed, fmt.Sprintf("at the replica %s, %s", peer, theirs.Detail)
		}
	}
	return s
}
