// Package reconcile keeps the images of the warm lists fetched, fresh and pinned.
//
// It works like a Kubernetes controller. One queue has a key for each image under each set of platforms and
// options, however many lists name it. An attempt brings one key to its wanted state, and can be run
// again at any time. A list only selects images, and its state is added up from theirs.
package reconcile

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/fetch"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/pinning"
	"github.com/larder/larder/warmers/internal/replica"
)

const (
	// These are the images of one list, on one host, that are worked on at once.
	checksAtOnce    = 24
	downloadsAtOnce = 8
	savesAtOnce     = 256 // They share one write.

	// An image that is not warm, or could not be checked, is tried again at doubling intervals.
	firstRetry   = 5 * time.Second
	longestRetry = 5 * time.Minute
)

// Config holds the dependencies and settings of a [Reconciler].
type Config struct {
	Store     *storage.Store
	Fetcher   *fetch.Fetcher
	Pins      *pinning.Pins
	Publisher *pinning.Publisher
	Replicas  replica.Set
	Moves     *moves.Tracker
	// Keyring reads a list's credentials. With an error, it still gives those that it could read.
	Keyring func(context.Context, lists.Record) (upstream.Keyring, error)
	// Platforms apply to lists that name none. Empty means all.
	Platforms []oci.Platform
	// TagTTL is how long a check of an image also serves for a list that newly names it.
	TagTTL time.Duration
	// AwaitHeadroom, if set, is called before each check and each download, and may hold it back for a moment.
	AwaitHeadroom func(context.Context)
	Log           *slog.Logger
}

// Reconciler works on the images of all lists.
type Reconciler struct {
	config Config
	// run tells this process's versions from those before a restart.
	run     string
	ctx     context.Context
	stop    context.CancelFunc
	workers background.Group

	queue   workqueue.TypedDelayingInterface[replica.ImageKey]
	retries workqueue.TypedRateLimiter[replica.ImageKey]
	// Each step has lanes of its own, so that no verdict waits for a download, and no download for a save.
	checks, downloads, saves *lanes
	loginWarning             rate.Sometimes
	repairLimit              *rate.Limiter

	// mu guards the rest, and the images, selections and batches. It is never held across a network call.
	mu            sync.Mutex
	selections    map[lists.Key]*selection
	images        map[string]map[replica.ImageKey]*image // by reference
	batches       map[lane]*batch
	verdicts      *knownVerdicts
	nodePlatforms []oci.Platform
	// requests counts the requests for checks, and changes counts all that shows in a status.
	requests, changes int64
	// tagMoves counts the moves of listed tags.
	tagMoves int64
	// audited is the value of Pins.Changes at the last audit.
	audited int64
	// repaired is the value of Pins.ObjectStoreChanges that every image's last or next attempt has seen.
	repaired int64
}

// New selects the images of the stored lists, and starts working on them.
func New(config Config, stored []lists.Record) (*Reconciler, error) {
	verdicts, err := loadVerdicts(config.Store)
	if err != nil {
		return nil, err
	}
	nodePlatforms, err := loadNodePlatforms(config.Store)
	if err != nil {
		return nil, err
	}
	r := &Reconciler{
		config:        config,
		run:           rand.Text(),
		queue:         workqueue.NewTypedDelayingQueue[replica.ImageKey](),
		retries:       workqueue.NewTypedItemExponentialFailureRateLimiter[replica.ImageKey](firstRetry, longestRetry),
		loginWarning:  rate.Sometimes{Interval: time.Minute},
		repairLimit:   rate.NewLimiter(rate.Every(repairEvery), repairBurst),
		repaired:      config.Pins.ObjectStoreChanges(),
		selections:    map[lists.Key]*selection{},
		images:        map[string]map[replica.ImageKey]*image{},
		batches:       map[lane]*batch{},
		verdicts:      verdicts,
		nodePlatforms: nodePlatforms,
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.checks = newLanes(checksAtOnce, &r.workers)
	r.downloads = newLanes(downloadsAtOnce, &r.workers)
	r.saves = newLanes(savesAtOnce, &r.workers)

	for _, list := range stored {
		r.selectImages(list, "")
	}
	r.verdicts.keepOnly(func(key replica.ImageKey) bool { return r.image(key) != nil })
	r.workers.GoRestarting(r.ctx, r.dispatch)
	r.workers.GoRestarting(r.ctx, r.watch)
	return r, nil
}

// Close ends every attempt. Pins stay.
func (r *Reconciler) Close() {
	r.stop()
	r.queue.ShutDown()
	r.workers.Wait()
	r.saveVerdicts()
}

// dispatch starts an attempt for each key that comes due. The queue hands out
// a key again only after that attempt has ended.
func (r *Reconciler) dispatch() {
	for {
		key, closed := r.queue.Get()
		if closed {
			return
		}
		r.startIfDue(key)
	}
}

func (r *Reconciler) startIfDue(key replica.ImageKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	img := r.image(key)
	switch {
	case img == nil:
		r.queue.Done(key)
	case time.Now().Before(img.due):
		// The queue keeps a key's earliest time, which may have been put off since.
		r.queue.Done(key)
		r.schedule(img, img.due)
	default:
		r.startAttempt(img)
	}
}

// schedule sets the time of an image's next attempt. The caller holds r.mu.
func (r *Reconciler) schedule(img *image, due time.Time) {
	img.due = due
	r.queue.AddAfter(img.key, time.Until(due))
}

// image returns nil if no list names the image. The caller holds r.mu.
func (r *Reconciler) image(key replica.ImageKey) *image { return r.images[key.Reference][key] }
