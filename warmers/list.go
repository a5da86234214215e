package warmers

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/preflight"
)

// list is one revision of a list at work. An edit or a refresh halts it and
// starts another, so a pass never sees its list change.
type list struct {
	record
	warmer             *Warmer
	platforms          []oci.Platform
	identity, specHash string

	cancel    context.CancelFunc
	running   background.Group
	attempted chan struct{} // closed when every image has had its attempt
	replaced  chan struct{}

	mu          sync.Mutex
	images      []ImageStatus
	hostTurns   map[string]chan struct{}
	checked     time.Time
	sourceError string
	loginError  string
	leading     bool
	version     string // changes with any image's verdict or state
}

func (w *Warmer) start(r record) *list {
	l := &list{
		record: r, warmer: w, platforms: w.platformsOf(r), identity: w.identity(r), specHash: r.hash(), version: rand.Text(),
		hostTurns: map[string]chan struct{}{}, attempted: make(chan struct{}), replaced: make(chan struct{}),
	}
	declared := map[string]bool{}
	for _, image := range r.Images {
		declared[image.Reference] = true
		l.images = append(l.images, ImageStatus{
			Result: preflight.Result{Reference: image.Reference, Sources: image.Sources}, State: Warming,
			HeldDigest: w.Store.Pin(wholePin(r.Key, image.Reference)).Root,
		})
	}
	w.releasePins(r, declared, w.Grace)
	var ctx context.Context
	ctx, l.cancel = context.WithCancel(w.ctx)
	l.running.GoRestarting(ctx, func() { l.run(ctx) })
	return l
}

func (w *Warmer) platformsOf(r record) []oci.Platform {
	if len(r.Platforms) == 0 {
		return w.DefaultPlatforms()
	}
	platforms, _ := oci.ParsePlatforms(r.Platforms) // They were validated before they were stored.
	return platforms
}

// halt ends the list's work. Downloads that it began go on, since they are the mirror's.
func (l *list) halt() {
	if l != nil {
		l.cancel()
		l.running.Wait()
	}
}

// tick is how often a list looks for work that has come due.
const tick = 250 * time.Millisecond

// run leads or follows, one turn after another.
func (l *list) run(ctx context.Context) {
	for ousted := ""; ctx.Err() == nil; {
		leader, left := l.turn(ctx, ousted)
		l.mu.Lock()
		l.leading = leader == ""
		l.mu.Unlock()
		if ousted = ""; leader == "" {
			l.lead(ctx)
		} else if !l.follow(ctx, leader, time.Now().Add(max(left, tick))) {
			ousted = leader
		}
	}
}

// lead starts a whole pass. Until the next refresh it tries again, ever less
// often, the images that are not held or could not be checked. Passes overlap and
// skip the images that are busy, so a slow one holds up no other.
func (l *list) lead(ctx context.Context) {
	retries := &backoff.ExponentialBackOff{InitialInterval: 5 * time.Second, RandomizationFactor: 0.2, Multiplier: 2, MaxInterval: 5 * time.Minute}
	retries.Reset()
	refreshAt, retryAt, upsets := time.Now().Add(l.refresh()), time.Now().Add(retries.NextBackOff()), l.warmer.upsets()
	start := func(indexes []int) { l.running.Go(func() { l.pass(ctx, indexes); l.passed(ctx) }) }
	start(l.claim(func(int, ImageStatus) bool { return true }))
	for pause.For(ctx, tick) {
		switch now, latest := time.Now(), l.warmer.upsets(); {
		case now.After(refreshAt):
			return
		case latest != upsets:
			upsets = latest
			upset := l.claim(func(_ int, s ImageStatus) bool { return l.upset(s) || s.Verdict == preflight.NoSpace && !l.Discovered })
			l.failIfNotHeld(ctx, upset)
			if len(upset) > 0 {
				start(upset)
			}
		case now.After(retryAt):
			due := l.claim(func(_ int, s ImageStatus) bool {
				return (s.State == Failed || s.Verdict != preflight.OK && !s.Verdict.Broken()) && now.After(s.retryAt)
			})
			if len(due) > 0 {
				start(due)
			} else {
				retries.Reset()
			}
			retryAt = now.Add(retries.NextBackOff())
		}
	}
}

// claim marks the wanted images as busy, and returns those that were not.
func (l *list) claim(wanted func(int, ImageStatus) bool) (indexes []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, s := range l.images {
		if !s.busy && wanted(i, s) {
			l.images[i].busy, indexes = true, append(indexes, i)
		}
	}
	return indexes
}

// upset reports whether a warm image has lost a file, or its tag has moved on.
func (l *list) upset(s ImageStatus) bool {
	store := l.warmer.Store
	pin := store.Pin(wholePin(l.Key, s.Reference))
	return s.State == Warm && (pin.Root == "" || slices.ContainsFunc(pin.Tags, func(t storage.PinnedTag) bool { return store.Tag(t.TagName).Whole != t.Digest }) ||
		slices.ContainsFunc(pin.Digests, func(d oci.Digest) bool { _, stored := store.Peek(d); return !stored }))
}

func (l *list) failIfNotHeld(ctx context.Context, indexes []int) {
	logins := l.keyring(ctx)
	for _, i := range indexes {
		if ref, _ := oci.ParseReference(l.Images[i].Reference); !l.warmer.Holds(ctx, ref, l.options(), logins) {
			l.update(i, func(s *ImageStatus) {
				if s.State == Warm {
					s.State, s.Detail = Failed, "it is no longer held whole, and is being fetched again"
				}
			})
		}
	}
}

// passed ends a pass, unless some image still awaits its first attempt.
func (l *list) passed(ctx context.Context) {
	l.mu.Lock()
	unfinished, leading := slices.ContainsFunc(l.images, func(s ImageStatus) bool { return s.State == Warming }), l.leading
	l.mu.Unlock()
	if unfinished || ctx.Err() != nil {
		return
	}
	// "Ready" must hold through a crash.
	if err := l.warmer.Store.Sync(); err != nil {
		l.warmer.Log.Error("a warm list stays warming until its pins can be saved", "list", l.Name, "cause", err)
		if !pause.Until(ctx, time.Second, func() bool { return l.warmer.Store.Sync() == nil }) {
			return
		}
	}
	if leading {
		l.shelvePins(ctx)
	}
	l.mu.Lock()
	first := l.checked.IsZero()
	l.checked = time.Now()
	l.mu.Unlock()
	if first {
		close(l.attempted)
		s := l.status()
		l.warmer.Log.Info("warm list "+string(s.State), "list", l.Name, "source", l.Source, "revision", l.Revision, "images", len(s.Images))
	}
}

func (l *list) warming() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.checked.IsZero()
}

// turnsOf returns the semaphore of a host's downloads.
func (l *list) turnsOf(host string) chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hostTurns[host] == nil {
		l.hostTurns[host] = make(chan struct{}, downloadsPerHost)
	}
	return l.hostTurns[host]
}

func (l *list) update(i int, change func(*ImageStatus)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.images[i])
	l.noteTag(l.images[i])
	l.version = rand.Text()
}

func (l *list) setSourceError(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sourceError = text
}
