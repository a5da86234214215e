package peers

import (
	"context"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/peers/internal/calls"
	"github.com/larder/larder/registry/peers/internal/members"
)

var pingCall = Call[struct{}, struct{}]("ping")

func (f *Fleet) keepBeating(ctx context.Context) {
	for pause.For(ctx, members.BeatEvery) {
		background.Run(func() { f.beat(ctx) })
	}
}

// beat renews the membership, reads any new limits, and pings the peers that have been failing.
func (f *Fleet) beat(ctx context.Context) {
	limitsBefore := f.Version(limitsTable)
	err := f.members.Beat(ctx)
	if err == nil && f.Version(limitsTable) != limitsBefore {
		f.readLimits(ctx)
	}

	for _, url := range f.Peers() {
		if f.members.FailingFor(url) > 0 {
			f.owner.Go(ctx, func(ctx context.Context) { _, _ = pingCall.Ask(ctx, f, url, calls.Timeout, struct{}{}) })
		}
	}
}

// Discover learns now of any replica that has joined since the last heartbeat.
func (f *Fleet) Discover(ctx context.Context) {
	if f.Redis.Up() {
		f.beat(ctx)
	}
}

// Peers lists the other live replicas.
func (f *Fleet) Peers() []string { return f.members.Peers() }

// Answering lists the peers whose last call did not fail.
func (f *Fleet) Answering() []string { return f.members.Answering() }

// First reports whether this is the replica to do what only one should. Two may think so for a moment.
func (f *Fleet) First() bool { return f.members.First() }

// Version returns a table's version as of the last heartbeat.
func (f *Fleet) Version(table string) string { return f.members.Version(table) }

// Secret returns the present cluster key.
func (f *Fleet) Secret() []byte { return f.members.Secret() }
