package replica

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/internal/lists"
)

const (
	// syncEvery is how often Redis and the peers are asked whether anything has changed.
	syncEvery = time.Second
	// AnswerWithin is how long a peer may hold a question while it waits for news.
	AnswerWithin = time.Second
	// callTimeout leaves a busy peer time beyond that.
	callTimeout = 3 * time.Second
	// reportTimeout is for the pins of a long list, which are megabytes.
	reportTimeout = 30 * time.Second
)

// The calls between replicas. Those of earlier releases have only the first two.
var (
	reportCall     = peers.Call[lists.Key, report]("report")
	refreshCall    = peers.Call[refresh, refreshReply]("restart")
	imageCall      = peers.Call[Question, Answer]("image")
	editedCall     = peers.Call[struct{}, struct{}]("edited")
	refreshTagCall = peers.Call[TagRequest, struct{}]("refresh-tag")
	historiesCall  = peers.Call[oci.Reference, []moves.Record]("tag-histories")
	listingsCall   = peers.Call[lists.Key, []lists.Listing]("listings")
	listedCall     = peers.Call[listed, struct{}]("listed")
)

// listed tells where a list's new listings are. They can be larger than a question may be.
type listed struct {
	List lists.Key `json:"list"`
	At   string    `json:"at"`
}

type report struct {
	Pins shared.ListPins `json:"pins"`
}

type refresh struct {
	lists.Key
	// Request is empty from an earlier release.
	Request string `json:"request,omitempty"`
}

type refreshReply struct {
	// KnowsRequests is false from an earlier release.
	KnowsRequests bool `json:"knowsRequests"`
}

// redisSet is replicas that share a Redis.
type redisSet struct {
	fleet  *peers.Fleet
	lists  *listTable
	purges *purgeLog
	states *peerStates

	ctx   context.Context
	stop  context.CancelFunc
	loops background.Group
}

// Redis returns the set of the replicas that share the fleet's Redis.
func Redis(fleet *peers.Fleet, store *lists.Store, log *slog.Logger) (Set, error) {
	table, err := openListTable(fleet.Redis, fleet.Store, store, log)
	if err != nil {
		return nil, err
	}
	purges, err := openPurgeLog(fleet, log)
	if err != nil {
		return nil, err
	}
	s := &redisSet{fleet: fleet, lists: table, purges: purges, states: &peerStates{fleet: fleet}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s, nil
}

func (s *redisSet) Start(local Local) {
	s.states.answerFor(local.Images)
	s.purges.answerWith(local.Purge)
	peers.Answer(s.fleet, imageCall, func(ctx context.Context, question Question) (Answer, error) {
		return local.Images.Answer(ctx, question), nil
	})
	peers.Answer(s.fleet, reportCall, func(_ context.Context, list lists.Key) (report, error) {
		return report{Pins: local.Images.PinsOf(list)}, nil
	})
	peers.Answer(s.fleet, refreshCall, func(_ context.Context, wanted refresh) (refreshReply, error) {
		return refreshReply{KnowsRequests: true}, local.Images.Refresh(wanted.Key, wanted.Request)
	})
	peers.Answer(s.fleet, editedCall, func(ctx context.Context, _ struct{}) (struct{}, error) {
		s.catchUpBriefly(ctx)
		return struct{}{}, nil
	})
	peers.Answer(s.fleet, refreshTagCall, func(ctx context.Context, request TagRequest) (struct{}, error) {
		local.RefreshTag(ctx, request)
		return struct{}{}, nil
	})
	peers.Answer(s.fleet, historiesCall, func(_ context.Context, of oci.Reference) ([]moves.Record, error) {
		return local.TagHistories(of), nil
	})
	peers.Answer(s.fleet, listingsCall, func(_ context.Context, list lists.Key) ([]lists.Listing, error) {
		return local.Patterns.Listings(list), nil
	})
	peers.Answer(s.fleet, listedCall, func(ctx context.Context, news listed) (struct{}, error) {
		theirs, err := listingsCall.Ask(ctx, s.fleet, news.At, callTimeout, news.List)
		local.Patterns.Adopt(news.List, theirs)
		return struct{}{}, err
	})

	// Each has a loop of its own, so that a frozen peer or a long purge delays no list.
	s.repeat(s.lists.keepUp)
	s.repeat(s.purges.keepUp)
	s.repeat(s.states.poll)
}

func (s *redisSet) repeat(work func(context.Context)) {
	s.loops.GoRestarting(s.ctx, func() {
		work(s.ctx)
		for pause.For(s.ctx, syncEvery) {
			work(s.ctx)
		}
	})
}

func (s *redisSet) Close() {
	s.stop()
	s.loops.Wait()
}

func (s *redisSet) CatchUp(ctx context.Context) error { return s.lists.catchUp(ctx) }

func (s *redisSet) LastLoss(ctx context.Context) (time.Time, error) {
	state, err := s.lists.table.State(ctx)
	return state.LastLoss, err
}

// catchUpBriefly returns before the caller would take this replica for dead, even if the work goes on.
func (s *redisSet) catchUpBriefly(ctx context.Context) {
	waiting, done := context.WithTimeout(ctx, AnswerWithin)
	defer done()
	background.Go(func() {
		defer done()
		s.lists.keepUp(s.ctx)
	})
	<-waiting.Done()
}

func (s *redisSet) Commit(ctx context.Context, current, next lists.Record) (bool, error) {
	lossBefore, err := s.LastLoss(ctx)
	if err != nil {
		return false, err
	}
	committed, err := s.lists.commit(ctx, current, next)
	if !committed || err != nil {
		return committed, err
	}

	// The edit is then on more than one disk by the time it is acknowledged.
	s.fleet.Discover(ctx)
	editedCall.AskAll(ctx, s.fleet, callTimeout, struct{}{})
	// If Redis lost it before they looked, they have restored the version that it replaces.
	if lastLoss, _ := s.LastLoss(ctx); !lastLoss.Equal(lossBefore) {
		s.lists.keepUp(ctx)
		editedCall.AskAll(ctx, s.fleet, callTimeout, struct{}{})
	}
	return true, nil
}

func (s *redisSet) Peers() []string { return s.fleet.Answering() }

// Leaders orders the replicas by URL, so that none can wait for another in a circle.
func (s *redisSet) Leaders() []string {
	return slices.DeleteFunc(s.fleet.Answering(), func(peer string) bool { return peer > s.fleet.Self })
}

func (s *redisSet) AskLeader(ctx context.Context, leader string, question Question) (Answer, error) {
	return imageCall.Ask(ctx, s.fleet, leader, callTimeout, question)
}

func (s *redisSet) PinsOf(ctx context.Context, list lists.Key) (all []shared.ListPins) {
	// The replica that has the images may have joined a moment ago, and brought the list with it.
	s.fleet.Discover(ctx)
	for _, theirs := range reportCall.AskAll(ctx, s.fleet, reportTimeout, list) {
		all = append(all, theirs.Pins)
	}
	return all
}

func (s *redisSet) Refresh(ctx context.Context, list lists.Key, request string) {
	wanted := refresh{Key: list, Request: request}
	earlierReleases := refreshCall.AskAll(ctx, s.fleet, callTimeout, wanted)
	maps.DeleteFunc(earlierReleases, func(_ string, reply refreshReply) bool { return reply.KnowsRequests })
	if len(earlierReleases) < 2 {
		return
	}

	// One of them may have heard before its leader did, and copied the result of the last check.
	// By now, none has such a result to give.
	var calls background.Group
	for peer := range earlierReleases {
		calls.Go(func() {
			_, _ = refreshCall.Ask(ctx, s.fleet, peer, callTimeout, wanted) // If it fails, the peer catches up by itself.
		})
	}
	calls.Wait()
}

func (s *redisSet) RefreshTag(ctx context.Context, request TagRequest) {
	refreshTagCall.AskAll(ctx, s.fleet, callTimeout, request)
}

func (s *redisSet) TagHistories(ctx context.Context, of oci.Reference) (all []moves.Record) {
	for _, theirs := range historiesCall.AskAll(ctx, s.fleet, callTimeout, of) {
		all = append(all, theirs...)
	}
	return all
}

func (s *redisSet) ListingsOf(ctx context.Context, list lists.Key) (all []lists.Listing) {
	s.fleet.Discover(ctx) // As in PinsOf.
	for _, theirs := range listingsCall.AskAll(ctx, s.fleet, callTimeout, list) {
		all = append(all, theirs...)
	}
	return all
}

func (s *redisSet) SpreadListings(ctx context.Context, list lists.Key) {
	listedCall.AskAll(ctx, s.fleet, 2*callTimeout, listed{List: list, At: s.fleet.Self})
}

func (s *redisSet) Purge(ctx context.Context, image oci.Reference) (int64, bool) {
	return s.purges.spread(ctx, image)
}

func (s *redisSet) Poll(ctx context.Context) {
	s.fleet.Discover(ctx)
	s.states.poll(ctx)
}

func (s *redisSet) StateOf(list lists.Key, own Summary) (lists.State, string) {
	return s.states.stateOf(list, own)
}

func (s *redisSet) Version() string { return s.states.version() }
