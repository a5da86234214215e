// Package warmers keeps declared images fetched, fresh and pinned.
package warmers

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"golang.org/x/sync/semaphore"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/access"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

const (
	documentKind  = "warmlists"
	tombstoneLife = 30 * 24 * time.Hour
)

// Config is what a warmer is made of.
type Config struct {
	Mirror    *mirror.Mirror
	Store     *storage.Store
	Upstreams *upstream.Set
	// Grants is nil unless nodes can pull private images.
	Grants *access.Grants
	// Fleet is nil with no replicas and no object store.
	Fleet *peers.Fleet
	// Platforms apply to lists that name none. Empty means all.
	Platforms []oci.Platform
	// Grace is how long an image stays pinned after an edit has dropped it.
	Grace time.Duration
	// Budget is the bytes that discovered images may pin, and Lapse how long they stay pinned after their last use.
	Budget int64
	Lapse  time.Duration
	// Secrets reads pull secrets. With an error, it still gives those that it could read.
	Secrets func(ctx context.Context, namespace string, names []string) (upstream.Keyring, error)
	// Files are the files and folders to watch for lists.
	Files []string

	Log   *slog.Logger
	Meter metric.Meter
}

// Warmer runs the warm lists.
type Warmer struct {
	Config
	ctx      context.Context
	stop     context.CancelFunc
	loops    background.Group
	space    space
	budget   budget
	tagMoves atomic.Int64

	edits      sync.Mutex // held through each change to the set of lists
	tombstones map[Key]record
	synced     atomic.Pointer[string] // the version of the shared lists that was last taken in
	others     summaries
	purges     purgeLog

	mu            sync.Mutex
	lists         map[Key]*list
	nodePlatforms []oci.Platform
}

// New resumes the stored lists, and starts watching the files. Close it before its mirror.
func New(c Config) (*Warmer, error) {
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	w := &Warmer{Config: c, tombstones: map[Key]record{}, lists: map[Key]*list{}, space: space{store: c.Store}}
	w.ctx, w.stop = context.WithCancel(context.Background())
	records, err := w.load()
	if err == nil {
		err = errors.Join(w.observe(), w.loadPurges(), w.loadNodePlatforms())
	}
	if err != nil {
		return nil, err
	}
	w.dropOrphanedPins(records)
	w.budget.load(w.Store)
	w.space.shelving = semaphore.NewWeighted(w.Store.Usage().Limit / 2)
	for _, r := range records {
		w.replace(r.Key, nil, w.start(r))
	}
	if w.replicated() {
		w.answerPeers()
		w.loops.GoRestarting(w.ctx, w.keepInStep)
	}
	files := newWatcher(w)
	files.scan()
	w.loops.GoRestarting(w.ctx, files.run)
	return w, nil
}

func (w *Warmer) load() (records []record, err error) {
	documents, err := w.Store.Documents(documentKind)
	for id, content := range documents {
		var r record
		switch decodeErr := json.Unmarshal(content, &r); {
		case decodeErr != nil:
			return nil, fmt.Errorf("the stored warm list %s in records.db is damaged: %w", id, decodeErr)
		case r.Deleted.IsZero():
			records = append(records, r)
		case !r.forgotten():
			w.tombstones[r.Key] = r
		default:
			err = cmp.Or(err, w.Store.SaveDocument(documentKind, id, nil))
		}
	}
	return records, err
}

// Close ends every pass. Pins stay.
func (w *Warmer) Close() {
	w.stop()
	w.loops.Wait()
	w.edits.Lock()
	defer w.edits.Unlock()
	for _, l := range w.all() {
		l.halt()
	}
}

func (w *Warmer) get(key Key) *list {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lists[key]
}

func (w *Warmer) all() []*list {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Values(w.lists), func(a, b *list) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.id(), b.id()))
	})
}

func noSuchList(name string) error {
	return oci.Errorf(oci.NotFound, "there is no warm list %.300q", name)
}

// Find returns the list that fits a key, whose source and namespace may be left
// empty. The API's list comes first.
func (w *Warmer) Find(partial Key) (Key, error) {
	w.catchUp()
	for _, l := range w.all() {
		if l.Name == partial.Name && cmp.Or(partial.Source, l.Source) == l.Source && cmp.Or(partial.Namespace, l.Namespace) == l.Namespace {
			return l.Key, nil
		}
	}
	return Key{}, noSuchList(partial.Name)
}
