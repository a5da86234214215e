// Package warmers keeps declared images fetched, fresh and pinned.
//
// [Warmer] wires together the packages under internal, and passes calls on to them.
// docs/architecture.md says what each is for.
package warmers

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/access"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/catalog"
	"github.com/larder/larder/warmers/internal/checks"
	"github.com/larder/larder/warmers/internal/expand"
	"github.com/larder/larder/warmers/internal/fetch"
	"github.com/larder/larder/warmers/internal/files"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/notify"
	"github.com/larder/larder/warmers/internal/pinning"
	"github.com/larder/larder/warmers/internal/reconcile"
	"github.com/larder/larder/warmers/internal/replica"
	"github.com/larder/larder/warmers/preflight"
)

const expireTombstonesEvery = time.Hour

// Config holds the dependencies and settings of a [Warmer].
type Config struct {
	Mirror    *mirror.Mirror
	Store     *storage.Store
	Upstreams *upstream.Set
	// Grants is nil unless nodes can pull private images.
	Grants *access.Grants
	// Fleet is nil with no replicas and no object store.
	Fleet *peers.Fleet
	// Moves is the mirror's. Without it, no tag has a history.
	Moves *moves.Tracker
	// Verifier, if set, has lists and checks verify signatures.
	Verifier preflight.Verifier
	// Platforms apply to lists that name none. Empty means all.
	Platforms []oci.Platform
	// TagTTL is how long a check of an image also serves for a list that newly names it.
	TagTTL time.Duration
	// Grace is how long an image stays pinned after an edit has dropped it.
	Grace time.Duration
	// Budget is the bytes that discovered images may pin.
	Budget int64
	// Lapse is how long a discovered image stays pinned after its last use.
	Lapse time.Duration
	// Secrets reads pull secrets. With an error, it still gives those that it could read.
	Secrets func(ctx context.Context, namespace string, names []string) (upstream.Keyring, error)
	// Files are the files and folders to watch for lists.
	Files []string

	Log   *slog.Logger
	Meter metric.Meter

	// AwaitHeadroom, if set, is called before each step of warming an image, and may hold it back for a moment.
	AwaitHeadroom func(context.Context)
}

// Warmer runs the warm lists.
type Warmer struct {
	Config
	ctx   context.Context
	stop  context.CancelFunc
	loops background.Group
	// ownsMoves is set if Moves is a stand-in that New has opened.
	ownsMoves bool

	lists      *lists.Store
	editor     lists.Editor
	replicas   replica.Set
	publisher  *pinning.Publisher
	checks     checks.Service
	reconciler *reconcile.Reconciler
	expander   *expand.Expander
	notified   *notify.Queue
	catalog    *catalog.Catalog
	watcher    *files.Watcher
}

// New resumes the stored lists, and starts watching the files. Close it before its mirror.
func New(c Config) (*Warmer, error) {
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	w := &Warmer{Config: c}
	if err := w.openLists(); err != nil {
		return nil, err
	}
	if err := w.openMoves(); err != nil {
		return nil, err
	}
	if err := w.startWarming(); err != nil {
		w.closeMoves()
		return nil, err
	}
	w.notified = notify.NewQueue(w.refreshTag)
	w.ctx, w.stop = context.WithCancel(context.Background())
	if err := w.observe(); err != nil {
		w.Close()
		return nil, err
	}

	w.lists.OnChange(func(list lists.Record) {
		w.reconciler.Apply(list)
		w.expander.Apply(list)
	})
	w.Moves.OnChange(w.reconciler.NoteChange)
	w.replicas.Start(replica.Local{
		Images:       w.reconciler,
		Purge:        w.catalog.PurgeHere,
		RefreshTag:   w.refreshTagHere,
		TagHistories: w.Moves.Records,
		Patterns:     w.expander,
	})
	w.expander.Start()
	w.watcher = files.NewWatcher(c.Files, w.editor, c.Log)
	w.watcher.Scan(w.ctx)
	w.loops.GoRestarting(w.ctx, func() { w.watcher.Run(w.ctx) })
	w.loops.GoRestarting(w.ctx, w.expireTombstones)
	return w, nil
}

func (w *Warmer) openLists() (err error) {
	w.lists, err = lists.Open(w.Store)
	if err != nil {
		return err
	}
	w.replicas = replica.Solo(w.lists)
	if w.Fleet != nil && w.Fleet.Redis != nil {
		w.replicas, err = replica.Redis(w.Fleet, w.lists, w.Log)
	}
	w.editor = lists.Editor{Store: w.lists, Replicas: w.replicas}
	return err
}

func (w *Warmer) startWarming() (err error) {
	pinConfig := pinning.Config{Store: w.Store, Grace: w.Grace, Budget: w.Budget, DiscoveredLife: w.Lapse}
	if w.Fleet != nil {
		pinConfig.ObjectStore = w.Fleet.ObjectStore()
	}
	stored := w.lists.Lists()
	pins := pinning.New(pinConfig, stored)
	w.publisher = pins.NewPublisher(w.lists)
	w.checks = checks.Service{Mirror: w.Mirror, Upstreams: w.Upstreams, ServesPrivate: w.Grants != nil, Verifier: w.Verifier}

	fetcher := &fetch.Fetcher{
		Mirror:    w.Mirror,
		Upstreams: w.Upstreams,
		Checks:    w.checks,
		Pins:      pins,
		Grants:    w.Grants,
		Uploader:  w.Fleet,
	}
	w.reconciler, err = reconcile.New(reconcile.Config{
		Store:     w.Store,
		Fetcher:   fetcher,
		Pins:      pins,
		Publisher: w.publisher,
		Replicas:  w.replicas,
		Moves:     w.Moves,
		Keyring:   w.keyringOf,
		Platforms: w.Platforms,
		TagTTL:    w.TagTTL,
		Log:       w.Log,

		AwaitHeadroom: w.AwaitHeadroom,
	}, stored)
	if err != nil {
		w.publisher.Close()
		return err
	}

	w.expander = expand.New(expand.Config{
		Lists: w.lists, Checks: w.checks, Replicas: w.replicas, Keyring: w.keyringOf, Log: w.Log,
	})
	w.catalog = &catalog.Catalog{
		Mirror:           w.Mirror,
		Store:            w.Store,
		Lists:            w.lists,
		Pins:             pins,
		Replicas:         w.replicas,
		Moves:            w.Moves,
		Fleet:            w.Fleet,
		DefaultPlatforms: w.reconciler.DefaultPlatforms,
	}
	return nil
}

// keyringOf reads a list's pull secrets, or else the logins that it names in the server's configuration.
func (w *Warmer) keyringOf(ctx context.Context, list lists.Record) (upstream.Keyring, error) {
	if len(list.PullSecrets) > 0 && w.Secrets != nil {
		return w.Secrets(ctx, list.Namespace, list.PullSecrets)
	}
	logins, err := w.Upstreams.Logins(list.Credentials)
	return logins.Keyring(), err
}

func (w *Warmer) expireTombstones() {
	for wait := time.Duration(0); pause.For(w.ctx, wait); wait = expireTombstonesEvery {
		if err := w.lists.ExpireTombstones(); err != nil {
			w.Log.Warn("the records of lists that were deleted long ago could not be removed", "cause", err)
		}
	}
}

// Close ends all work on the lists. Pins stay.
func (w *Warmer) Close() {
	w.stop()
	w.loops.Wait()
	w.notified.Close()
	w.expander.Close()
	w.replicas.Close()
	w.reconciler.Close()
	w.publisher.Close()
	w.closeMoves()
}

// CheckDocument decodes the stored documents without which [New] fails. It is for [storage.Options],
// so that the store treats a damaged one like any other damage to its records.
func CheckDocument(kind string, content []byte) error {
	switch kind {
	case lists.DocumentKind:
		return json.Unmarshal(content, new(lists.Record))
	case reconcile.PlatformsKind:
		return json.Unmarshal(content, new([]oci.Platform))
	}
	return nil
}
