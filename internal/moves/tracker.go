package moves

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/patterns"
	"github.com/larder/larder/internal/wake"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

// maxUndelayed bounds the histories of tags with no delay. Those with one are never dropped, since that would end it.
const maxUndelayed = 50_000

// Config holds the dependencies and settings of a Tracker. Redis and ObjectStore may be nil.
type Config struct {
	Rules       []Rule
	Store       *storage.Store
	Redis       *shared.Redis
	ObjectStore *shared.ObjectStore
	Log         *slog.Logger
}

// Tracker has the history of each tag that the mirror has asked about, and decides which digest is served.
type Tracker struct {
	config Config
	rules  rules
	stop   context.CancelFunc
	loops  background.Group

	saveSoon, publishSoon wake.Signal
	// saving keeps an older state from being written over a newer one, and pinning does so for pins.
	saving, pinning sync.Mutex

	mu        sync.Mutex
	delayed   map[storage.TagName]History
	undelayed *simplelru.LRU[storage.TagName, History]
	// rows has the stamp of each delayed tag's row in Redis, for as long as that row equals the history here.
	rows        map[storage.TagName]string
	unsaved     map[storage.TagName]bool
	unpublished map[storage.TagName]bool
	onChange    func(Change)
}

// Change tells of a tag whose history has changed, other than by beginning.
type Change struct {
	Tag storage.TagName
	// Moved is set if the upstream's digest has changed. Otherwise a move has been followed, or dated earlier.
	Moved bool
}

// Open reads the stored histories. Close the tracker before its store.
func Open(c Config) (*Tracker, error) {
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	t := &Tracker{
		config:      c,
		saveSoon:    wake.New(),
		publishSoon: wake.New(),
		delayed:     map[storage.TagName]History{},
		rows:        map[storage.TagName]string{},
		unsaved:     map[storage.TagName]bool{},
		unpublished: map[storage.TagName]bool{},
		onChange:    func(Change) {},
	}
	for _, r := range c.Rules {
		parsed, err := r.parse()
		if err != nil {
			return nil, err
		}
		t.rules = append(t.rules, parsed)
	}
	forget := func(name storage.TagName, _ History) { t.unsaved[name] = true }
	t.undelayed, _ = simplelru.NewLRU(maxUndelayed, forget) // The size is positive.
	if err := t.load(); err != nil {
		return nil, err
	}

	var ctx context.Context
	ctx, t.stop = context.WithCancel(context.Background())
	t.loops.GoRestarting(ctx, func() { t.keepSaving(ctx) })
	t.loops.GoRestarting(ctx, func() { t.maintainPins(ctx) })
	if c.Redis != nil && len(t.rules) > 0 {
		t.loops.GoRestarting(ctx, func() { t.keepSharing(ctx) })
	}
	return t, nil
}

// Close saves what is unsaved.
func (t *Tracker) Close() {
	t.stop()
	t.loops.Wait()
	_ = t.save() // The store reports a failure.
}

// OnChange sets the function that hears of changes. It must make no network call.
func (t *Tracker) OnChange(notify func(Change)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.onChange = notify
}

// isTracked leaves out lists of referrers, and the tags of signatures, which move whenever one is added.
func isTracked(name storage.TagName) bool {
	return oci.ValidTag(name.Tag) && !patterns.IsAttachment(name.Tag)
}

// Delays reports whether the tag's moves are held back.
func (t *Tracker) Delays(name storage.TagName) bool {
	return t.rules.delayOf(name) > 0 && isTracked(name)
}

// Sighting is an upstream's answer for a tag.
type Sighting struct {
	Tag    storage.TagName
	Digest oci.Digest
	// Asked is when the upstream was asked.
	Asked time.Time
	// Earlier gives the digest that has been served until now, or "". It is called only for a tag with no history.
	Earlier func() oci.Digest
}

// Observe records a sighting, and returns the digest to serve for the tag.
func (t *Tracker) Observe(ctx context.Context, s Sighting) oci.Digest {
	if !isTracked(s.Tag) {
		return s.Digest
	}
	if len(t.History(s.Tag)) == 0 {
		if earlier := s.Earlier(); earlier != "" && earlier != s.Digest {
			t.Merge(s.Tag, History{{Digest: earlier}})
		}
	}
	delay := t.rules.delayOf(s.Tag)
	t.update(s.Tag, func(h History) History { return h.observe(s.Digest, s.Asked, wallClock(), delay) })
	if delay == 0 {
		return s.Digest
	}
	// A held move may have been accepted at another replica a moment ago.
	if !t.isShared(s.Tag) || t.History(s.Tag).isHeld() {
		_ = t.share(ctx, s.Tag) // Without Redis, this replica goes by what it knows.
	}
	return t.History(s.Tag).served()
}

// wallClock drops the monotonic reading, which times that were stored do not have.
func wallClock() time.Time { return time.Now().UTC() }

// History returns what this replica knows of a tag.
func (t *Tracker) History(name storage.TagName) History {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.peek(name)
}

// Merge takes in another replica's history of a tag.
func (t *Tracker) Merge(name storage.TagName, other History) {
	if other.isValid() {
		t.update(name, func(h History) History { return h.merge(other) })
	}
}

// peek needs t.mu to be held.
func (t *Tracker) peek(name storage.TagName) History {
	if h, isDelayed := t.delayed[name]; isDelayed {
		return h
	}
	h, _ := t.undelayed.Peek(name)
	return h
}

// put needs t.mu to be held.
func (t *Tracker) put(name storage.TagName, h History) {
	if t.Delays(name) {
		t.delayed[name] = h
	} else {
		t.undelayed.Add(name, h)
	}
}

func (t *Tracker) update(name storage.TagName, change func(History) History) {
	t.mu.Lock()
	before := t.peek(name)
	after := change(before)
	changed := !after.equal(before)
	if len(after) > 0 {
		t.put(name, after) // Even with no change, it counts as a use.
	}
	if changed {
		t.unsaved[name] = true
		delete(t.rows, name)
	}
	notify := t.onChange
	t.mu.Unlock()

	if !changed {
		return
	}
	t.saveSoon.Send()
	t.adjustPin(name)
	if len(before) > 0 {
		isFirstMove := len(before) == 1 && len(after) > 1
		notify(Change{Tag: name, Moved: isFirstMove || after.latest().Digest != before.latest().Digest})
	}
}
