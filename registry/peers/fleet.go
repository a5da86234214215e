// Package peers makes several Larders one mirror: who is alive, who downloads
// what, and the traffic between them and to the object store.
package peers

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

// Config is what a fleet is made of. Either Redis or Bucket may be nil.
type Config struct {
	Store       *storage.Store
	Redis       *shared.Redis
	Bucket      *shared.ObjectStore
	BucketLimit int64
	// Self is the URL at which the others reach this replica.
	Self string
	// Key is the cluster key. If it is empty, one is agreed through Redis.
	Key string
	// TLS is for peers whose URL is https.
	TLS   *tls.Config
	Log   *slog.Logger
	Meter metric.Meter
}

// Fleet is this replica's view of the others.
type Fleet struct {
	Config
	owner   *flight.Owner
	client  *http.Client
	routes  *http.ServeMux
	key     atomic.Pointer[string]
	metrics metrics
	shelf   shelf

	avoided *lru.Cache[copyKey, time.Time] // until when
	limits  *lru.Cache[string, time.Time]

	mu                 sync.Mutex
	pulse              shared.Pulse
	lastBeat, regained time.Time
	peers              map[string]*peer
	claims             map[oci.Digest]int
}

// New joins the fleet, if Redis answers within a moment. Close it before its store.
func New(ctx context.Context, c Config) (*Fleet, error) {
	f := &Fleet{Config: c, owner: flight.NewOwner(), routes: http.NewServeMux(), peers: map[string]*peer{}, claims: map[oci.Digest]int{}}
	f.avoided = bounded.NewLRU[copyKey, time.Time](4096)
	f.limits = bounded.NewLRU[string, time.Time](4096)
	f.client = &http.Client{
		Transport: &http.Transport{
			DialContext: (&net.Dialer{Timeout: askPatience}).DialContext, TLSClientConfig: c.TLS,
			MaxIdleConnsPerHost: 32, IdleConnTimeout: 10 * time.Second, DisableCompression: true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	f.routes.HandleFunc("GET "+contentPath+"{digest}", f.serveContent)
	Answer(f, pingCall, func(context.Context, struct{}) (struct{}, error) { return struct{}{}, nil })
	Answer(f, tagCall, func(_ context.Context, name storage.TagName) (storage.Tag, error) { return f.Store.Tag(name), nil })
	Answer(f, verifyCall, f.Store.VerifyFile)
	if f.Bucket != nil {
		f.shelf.waiting = make(chan upload, maxWaiting)
	}
	if err := errors.Join(f.loadKey(), f.observe()); err != nil {
		return nil, err
	}
	if f.Bucket != nil {
		f.Bucket.OnChange(f.Store.SetObjectStoreUp)
		if err := f.Bucket.Probe(ctx, 2*time.Second); errors.Is(err, shared.ErrForeign) {
			return nil, err
		}
		f.startShelf(ctx)
	}
	if f.Redis != nil {
		f.beat(ctx)
		f.every(ctx, beatEvery, f.beat)
	}
	return f, nil
}

func (f *Fleet) every(ctx context.Context, interval time.Duration, work func(context.Context)) {
	f.owner.Go(ctx, func(ctx context.Context) {
		for pause.For(ctx, interval) {
			background.Run(func() { work(ctx) })
		}
	})
}

// ObjectStore returns the object store, which is nil if none is configured.
func (f *Fleet) ObjectStore() *shared.ObjectStore { return f.Bucket }

// Close leaves the fleet.
func (f *Fleet) Close() {
	f.owner.Close()
	f.Bucket.Drain()
	if f.Redis.Up() {
		_, _ = f.Redis.Beat(context.Background(), f.Self, 0) // Otherwise the membership runs out.
	}
	f.client.CloseIdleConnections()
}
