package peers

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/larder/larder/storage/shared"
)

const (
	beatEvery  = time.Second
	memberLife = 4 * time.Second

	keyKind = "cluster-key"
	keyLife = 100 * 365 * 24 * time.Hour
)

var pingCall = Call[struct{}, struct{}]("ping")

type peer struct {
	failingSince time.Time // zero while it answers
}

// beat keeps the last members while Redis is down: they may still have what this replica lacks.
func (f *Fleet) beat(ctx context.Context) {
	pulse, err := f.Redis.Beat(ctx, f.Self, memberLife)
	f.mu.Lock()
	before := f.pulse
	f.mu.Unlock()
	if err == nil && pulse.Epoch != before.Epoch {
		err = f.agreeOnKey(ctx)
	}
	if err == nil {
		f.setMembers(pulse)
	}
	if err == nil && pulse.Versions[limitsTable] != before.Versions[limitsTable] {
		f.readLimits(ctx)
	}
	for _, url := range f.Peers() {
		if f.failingFor(url) > 0 {
			f.owner.Go(ctx, func(ctx context.Context) { _, _ = pingCall.Ask(ctx, f, url, askPatience, struct{}{}) })
		}
	}
}

func (f *Fleet) setMembers(pulse shared.Pulse) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// After an outage, the others need time to show that they live.
	if pulse.Epoch != f.pulse.Epoch || time.Since(f.lastBeat) > memberLife-beatEvery {
		f.regained = time.Now()
	}
	if f.pulse, f.lastBeat = pulse, time.Now(); time.Since(f.regained) > 2*beatEvery {
		maps.DeleteFunc(f.peers, func(url string, _ *peer) bool { return !slices.Contains(pulse.Members, url) })
	}
	for _, url := range pulse.Members {
		if url != f.Self && f.peers[url] == nil {
			f.peers[url] = new(peer)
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
func (f *Fleet) Peers() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(maps.Keys(f.peers))
}

// First reports whether this is the replica to do what only one should. Two may think so for a moment.
func (f *Fleet) First() bool {
	others := f.Peers()
	if !f.Redis.Up() {
		others = f.Answering()
	}
	return len(others) == 0 || f.Self < others[0]
}

// Answering lists the peers whose last call did not fail.
func (f *Fleet) Answering() []string {
	return slices.DeleteFunc(f.Peers(), func(url string) bool { return f.failingFor(url) > 0 })
}

// Version is a table's, as of the last heartbeat.
func (f *Fleet) Version(table string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pulse.Epoch + f.pulse.Versions[table]
}

func (f *Fleet) failingFor(url string) time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p := f.peers[url]; p != nil && !p.failingSince.IsZero() {
		return max(1, time.Since(p.failingSince))
	}
	return 0
}

func (f *Fleet) noteCall(url string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch p := f.peers[url]; {
	case p == nil:
	case err == nil:
		p.failingSince = time.Time{}
	case p.failingSince.IsZero():
		p.failingSince = time.Now()
		f.Log.Warn("a replica cannot be used", "replica", url, "cause", err)
	}
}

// Secret is the cluster key as it is now.
func (f *Fleet) Secret() []byte { return []byte(*f.key.Load()) }

func (f *Fleet) loadKey() error {
	if f.Key != "" {
		f.key.Store(&f.Key)
		return nil
	}
	saved, err := f.Store.Documents(keyKind)
	f.key.Store(new(cmp.Or(string(saved["key"]), rand.Text()+rand.Text())))
	return err
}

// agreeOnKey offers this replica's key, and takes whichever came first.
func (f *Fleet) agreeOnKey(ctx context.Context) error {
	if f.Key != "" {
		return nil
	}
	agreed, err := f.Redis.Claim(ctx, keyKind, string(f.Secret()), "", keyLife)
	if err != nil {
		return err
	}
	f.key.Store(&agreed.Holder)
	if err := f.Store.SaveDocument(keyKind, "key", []byte(agreed.Holder)); err != nil {
		f.Log.Error("the cluster key could not be saved", "cause", err)
	}
	return nil
}
