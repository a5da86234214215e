package pinning

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/internal/lists"
)

const (
	// publishDelay gathers the changes of a long list into one write. It is also the time until a retry.
	publishDelay   = 10 * time.Second
	publishTimeout = 30 * time.Second
	// renewAfter keeps an unchanged list's pins from expiring in the object store.
	renewAfter = shared.PinLife / 30
	publishers = 4
)

// Publisher writes each list's pins to the object store. They tell its sweep what to
// spare, and a replica with an empty disk what the tags are. With no object store it does nothing.
type Publisher struct {
	pins        *Pins
	objectStore *shared.ObjectStore
	lists       *lists.Store
	queue       workqueue.TypedDelayingInterface[lists.Key]
	stop        context.CancelFunc
	workers     background.Group
	finished    atomic.Int64

	mu      sync.Mutex
	waiting map[lists.Key]chan struct{}
}

// NewPublisher starts a publisher.
func (p *Pins) NewPublisher(declared *lists.Store) *Publisher {
	ctx, stop := context.WithCancel(context.Background())
	publisher := &Publisher{
		pins:        p,
		objectStore: p.config.ObjectStore,
		lists:       declared,
		queue:       workqueue.NewTypedDelayingQueue[lists.Key](),
		stop:        stop,
		waiting:     map[lists.Key]chan struct{}{},
	}
	for range publishers {
		publisher.workers.GoRestarting(ctx, func() { publisher.work(ctx) })
	}
	return publisher
}

// Close abandons the writes that are still due.
func (p *Publisher) Close() {
	p.stop()
	p.queue.ShutDown()
	p.workers.Wait()
}

// Soon publishes a list's pins within a few seconds.
func (p *Publisher) Soon(list lists.Key) {
	if p.objectStore != nil {
		p.queue.AddAfter(list, publishDelay)
	}
}

// Now publishes a list's pins, or removes those of a deleted list. The channel is closed
// after the first try: if that fails, the pins on disk still keep the content.
func (p *Publisher) Now(list lists.Key) <-chan struct{} {
	done := make(chan struct{})
	if p.objectStore == nil {
		close(done)
		return done
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting[list] == nil {
		p.waiting[list] = done
	}
	p.queue.Add(list)
	return p.waiting[list]
}

// Finished counts the channels of [Publisher.Now] that have been closed in the background.
func (p *Publisher) Finished() int64 { return p.finished.Load() }

func (p *Publisher) work(ctx context.Context) {
	for {
		list, closed := p.queue.Get()
		if closed {
			return
		}
		p.process(ctx, list)
	}
}

func (p *Publisher) process(ctx context.Context, list lists.Key) {
	defer p.queue.Done(list)
	p.mu.Lock()
	done := p.waiting[list]
	delete(p.waiting, list)
	p.mu.Unlock()

	// The object store logs its own failures.
	if err := background.Catch(func() error { return p.publish(ctx, list) }); err != nil {
		p.Soon(list)
	}
	if done != nil {
		close(done)
		p.finished.Add(1)
	}
}

func (p *Publisher) publish(ctx context.Context, key lists.Key) error {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	all, err := p.objectStore.Pins(ctx)
	if err != nil {
		return err
	}
	list := p.lists.Get(key)
	saved, written := all.Of(lists.ID(key))
	if key.Source == lists.FromAPI && saved.Edited.After(list.Edited) {
		return nil // This replica has yet to hear of an edit.
	}

	pins := p.pins.OfList(list)
	for _, image := range list.AllImages() {
		own, theirs := pins[image.Reference], saved.Pins[image.Reference]
		if theirs.Root != "" && theirs.Root != own.Root && !own.Since.After(theirs.Since) {
			pins[image.Reference] = theirs // This replica has not caught up with the one that wrote it.
		}
	}
	outdated := time.Since(written) > renewAfter || list.Edited.After(saved.Edited)
	if maps.EqualFunc(saved.Pins, pins, sameContent) && (!outdated || len(pins) == 0) {
		return nil
	}
	return p.objectStore.SavePins(ctx, lists.ID(key), shared.SavedPins{Edited: list.Edited, Pins: pins})
}

func sameContent(a, b storage.Pin) bool {
	return a.Root == b.Root && slices.Equal(a.Digests, b.Digests) && slices.Equal(a.Tags, b.Tags)
}

// Published returns a list's pins as the object store has them. There are none while that is down.
func (p *Pins) Published(ctx context.Context, list lists.Key) shared.ListPins {
	all, _ := p.config.ObjectStore.Pins(ctx)
	saved, _ := all.Of(lists.ID(list))
	return saved.Pins
}
