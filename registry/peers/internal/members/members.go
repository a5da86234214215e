// Package members knows which replicas are alive and answer, and the key and leases that they agree on.
package members

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

const (
	// BeatEvery is the interval between heartbeats.
	BeatEvery = time.Second
	// Life is how long a replica stays a member after its last heartbeat.
	Life = 4 * time.Second

	keyKind = "cluster-key"
	keyLife = 100 * 365 * 24 * time.Hour
)

// Config holds the dependencies and settings of a List.
type Config struct {
	Store *storage.Store
	Redis *shared.Redis // may be nil
	Self  string
	// Key is the cluster key. If it is empty, one is agreed through Redis.
	Key string
	Log *slog.Logger
}

// List is one replica's view of the members.
type List struct {
	config Config
	key    atomic.Pointer[string]

	mu       sync.Mutex
	pulse    shared.Pulse
	lastBeat time.Time
	regained time.Time            // when Redis last came back or was emptied
	peers    map[string]time.Time // since when each has been failing; zero while it answers
}

// New loads the cluster key. It contacts nobody.
func New(c Config) (*List, error) {
	l := &List{config: c, peers: map[string]time.Time{}}
	if c.Key != "" {
		l.key.Store(&c.Key)
		return l, nil
	}
	saved, err := c.Store.Documents(keyKind)
	l.key.Store(new(cmp.Or(string(saved["key"]), rand.Text()+rand.Text())))
	return l, err
}

// Beat keeps this replica a member, and learns of the others. While Redis is
// down the last members are kept: they may still have what this replica lacks.
func (l *List) Beat(ctx context.Context) error {
	pulse, err := l.config.Redis.Beat(ctx, l.config.Self, Life)
	if err != nil {
		return err
	}

	l.mu.Lock()
	newEpoch := pulse.Epoch != l.pulse.Epoch
	l.mu.Unlock()
	if newEpoch {
		if err := l.agreeOnKey(ctx); err != nil {
			return err
		}
	}
	l.update(pulse)
	return nil
}

func (l *List) update(pulse shared.Pulse) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if pulse.Epoch != l.pulse.Epoch || time.Since(l.lastBeat) > Life-BeatEvery {
		l.regained = time.Now()
	}
	l.pulse = pulse
	l.lastBeat = time.Now()

	// After an outage, the others need time to show that they live.
	if time.Since(l.regained) > 2*BeatEvery {
		maps.DeleteFunc(l.peers, func(url string, _ time.Time) bool { return !slices.Contains(pulse.Members, url) })
	}
	for _, url := range pulse.Members {
		_, known := l.peers[url]
		if !known && url != l.config.Self {
			l.peers[url] = time.Time{}
		}
	}
}

// Leave ends this replica's membership.
func (l *List) Leave() {
	if l.config.Redis.Up() {
		_, _ = l.config.Redis.Beat(context.Background(), l.config.Self, 0) // Otherwise it expires.
	}
}

// Peers lists the other live replicas.
func (l *List) Peers() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Keys(l.peers))
}

// Answering lists the peers whose last call did not fail.
func (l *List) Answering() []string {
	return slices.DeleteFunc(l.Peers(), func(url string) bool { return l.FailingFor(url) > 0 })
}

// First reports whether this replica sorts before all the others.
func (l *List) First() bool {
	others := l.Peers()
	if !l.config.Redis.Up() {
		others = l.Answering()
	}
	return len(others) == 0 || l.config.Self < others[0]
}

// Version returns a table's version as of the last heartbeat.
func (l *List) Version(table string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pulse.Epoch + l.pulse.Versions[table]
}

// FailingFor says how long calls to a peer have been failing. It is 0 while the peer answers.
func (l *List) FailingFor(url string) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	since := l.peers[url]
	if since.IsZero() {
		return 0
	}
	return max(1, time.Since(since))
}

// NoteCall records the result of a call to a peer.
func (l *List) NoteCall(url string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	since, known := l.peers[url]
	switch {
	case !known:
	case err == nil:
		l.peers[url] = time.Time{}
	case since.IsZero():
		l.peers[url] = time.Now()
		l.config.Log.Warn("a replica cannot be used", "replica", url, "cause", err)
	}
}

// Secret returns the present cluster key.
func (l *List) Secret() []byte { return []byte(*l.key.Load()) }

// agreeOnKey offers this replica's key, and takes whichever came first.
func (l *List) agreeOnKey(ctx context.Context) error {
	if l.config.Key != "" {
		return nil
	}
	agreed, err := l.config.Redis.Claim(ctx, keyKind, string(l.Secret()), "", keyLife)
	if err != nil {
		return err
	}

	l.key.Store(&agreed.Holder)
	if err := l.config.Store.SaveDocument(keyKind, "key", []byte(agreed.Holder)); err != nil {
		l.config.Log.Error("the cluster key could not be saved", "cause", err)
	}
	return nil
}
