package replica

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/warmers/internal/lists"
)

var (
	// summariesCall returns a replica's summaries, by the IDs of their lists.
	summariesCall = peers.Call[struct{}, map[string]sentSummary]("summaries")
	// versionCall spares asking for summaries that have not changed. Earlier releases lack it.
	versionCall = peers.Call[struct{}, string]("summaries-version")
)

type sentSummary struct {
	Summary
	// Identity tells an earlier release that the list exists.
	Identity string `json:"identity"`
}

// peerStates keeps the last word of each peer on its lists.
type peerStates struct {
	fleet *peers.Fleet

	mu      sync.Mutex
	byPeer  map[string]peerState
	polled  time.Time // when the poll began that byPeer is from
	changes int64
}

type peerState struct {
	version string // empty for an earlier release
	lists   map[string]sentSummary
}

func (s *peerStates) answerFor(images Images) {
	peers.Answer(s.fleet, versionCall, func(context.Context, struct{}) (string, error) {
		return images.Version(), nil
	})
	peers.Answer(s.fleet, summariesCall, func(context.Context, struct{}) (map[string]sentSummary, error) {
		all := map[string]sentSummary{}
		for key, summary := range images.Summaries() {
			all[lists.ID(key)] = sentSummary{Summary: summary, Identity: summary.Hash}
		}
		return all, nil
	})
}

func (s *peerStates) poll(ctx context.Context) {
	began := time.Now()
	s.mu.Lock()
	before := s.byPeer
	s.mu.Unlock()

	var (
		mu     sync.Mutex
		byPeer = map[string]peerState{}
		calls  background.Group
	)
	for _, peer := range s.fleet.Answering() {
		calls.Go(func() {
			state, err := s.ask(ctx, peer, before[peer])
			if err != nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			byPeer[peer] = state
		})
	}
	calls.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	if began.Before(s.polled) || ctx.Err() != nil {
		return
	}
	if !maps.EqualFunc(s.byPeer, byPeer, sameState) {
		s.changes++
	}
	s.byPeer = byPeer
	s.polled = began
}

func sameState(a, b peerState) bool {
	return a.version != "" && a.version == b.version || maps.Equal(a.lists, b.lists)
}

func (s *peerStates) ask(ctx context.Context, peer string, last peerState) (peerState, error) {
	version, err := versionCall.Ask(ctx, s.fleet, peer, callTimeout, struct{}{})
	if err != nil && !errors.Is(err, peers.ErrUnknownCall) {
		return peerState{}, err
	}
	if version != "" && version == last.version {
		return last, nil
	}
	summaries, err := summariesCall.Ask(ctx, s.fleet, peer, callTimeout, struct{}{})
	return peerState{version: version, lists: summaries}, err
}

func (s *peerStates) version() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return fmt.Sprint(s.changes, s.fleet.Peers(), s.fleet.Redis.Up())
}

// stateOf is ready only if the list is so on every live replica.
func (s *peerStates) stateOf(list lists.Key, own Summary) (state lists.State, detail string) {
	state, detail = own.State, own.Detail
	if state == lists.Warming || list.Source == lists.FromAdmission {
		return state, detail
	}
	s.mu.Lock()
	byPeer := s.byPeer
	s.mu.Unlock()

	for _, peer := range s.fleet.Peers() {
		peerState, answered := byPeer[peer]
		theirs, hasList := peerState.lists[lists.ID(list)]
		behind := theirs.Hash != own.Hash || list.Source == lists.FromAPI && theirs.Revision < own.Revision
		switch {
		case !answered && !s.fleet.Redis.Up():
			// Nobody can say whether it is alive.
		case answered && !hasList && list.Source == lists.FromFile:
			// It does not watch that file.
		case behind || theirs.State == lists.Warming:
			return lists.Warming, "waiting for the replica at " + peer
		case theirs.State == lists.Failed && state == lists.Ready:
			state, detail = lists.Failed, fmt.Sprintf("at the replica %s, %s", peer, theirs.Detail)
		}
	}
	return state, detail
}
