package notify

import (
	"context"

	"k8s.io/client-go/util/workqueue"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/oci"
)

const (
	maxWaiting = 10_000
	workers    = 4
)

var errFull = oci.Errorf(oci.Overloaded, "%d notified tags are waiting already; try again", maxWaiting)

// Queue refreshes tags in the background, since registries give up on a slow answer. A tag that is waiting counts once.
type Queue struct {
	tags    workqueue.TypedInterface[oci.Reference]
	stop    context.CancelFunc
	workers background.Group
}

// NewQueue starts a queue that passes each tag to refresh.
func NewQueue(refresh func(context.Context, oci.Reference)) *Queue {
	ctx, stop := context.WithCancel(context.Background())
	q := &Queue{tags: workqueue.NewTyped[oci.Reference](), stop: stop}
	for range workers {
		q.workers.Go(func() { q.work(ctx, refresh) })
	}
	return q
}

func (q *Queue) work(ctx context.Context, refresh func(context.Context, oci.Reference)) {
	for {
		tag, closed := q.tags.Get()
		if closed || ctx.Err() != nil {
			return
		}
		background.Run(func() { refresh(ctx, tag) })
		q.tags.Done(tag)
	}
}

// Add queues all of the tags, or none.
func (q *Queue) Add(tags []oci.Reference) error {
	if q.tags.Len()+len(tags) > maxWaiting {
		return errFull
	}
	for _, tag := range tags {
		q.tags.Add(tag)
	}
	return nil
}

// Close drops the tags that are waiting. The next refresh of their lists finds what they would have.
func (q *Queue) Close() {
	q.stop()
	q.tags.ShutDown()
	q.workers.Wait()
}
