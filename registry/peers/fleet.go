// Package peers makes several Larders one mirror: who is alive, who downloads
// what, and the traffic between them and to the object store.
package peers

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/internal/flight"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers/internal/calls"
	"github.com/larder/larder/registry/peers/internal/members"
	"github.com/larder/larder/registry/peers/internal/uploads"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

// Config holds the dependencies and settings of a Fleet. Either Redis or Bucket, the object store, may be nil.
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
	owner    *flight.Owner
	members  *members.List
	leases   members.Leases
	endpoint *calls.Endpoint
	uploader *uploads.Uploader
	metrics  metrics

	avoided *lru.Cache[copyKey, time.Time] // until when
	limits  *lru.Cache[string, time.Time]

	mu     sync.Mutex
	claims map[oci.Digest]int // how many of this replica's downloads claim each digest
}

// New joins the fleet, if Redis answers within a moment. Close it before its store.
func New(ctx context.Context, c Config) (*Fleet, error) {
	list, err := members.New(members.Config{Store: c.Store, Redis: c.Redis, Self: c.Self, Key: c.Key, Log: c.Log})
	if err != nil {
		return nil, err
	}
	owner := flight.NewOwner()
	leases := members.Leases{Redis: c.Redis, Self: c.Self, Owner: owner}
	f := &Fleet{
		Config:   c,
		owner:    owner,
		members:  list,
		leases:   leases,
		endpoint: calls.New(list, c.TLS),
		uploader: uploads.New(uploads.Config{
			Store:   c.Store,
			Objects: c.Bucket,
			Limit:   c.BucketLimit,
			Leases:  leases,
			Owner:   owner,
			Log:     c.Log,
		}),
		avoided: bounded.NewLRU[copyKey, time.Time](4096),
		limits:  bounded.NewLRU[string, time.Time](4096),
		claims:  map[oci.Digest]int{},
	}
	f.addRoutes()
	if err := f.addMetrics(); err != nil {
		return nil, err
	}

	if f.Bucket != nil {
		f.Bucket.OnChange(f.Store.SetObjectStoreUp)
		if err := f.Bucket.Probe(ctx, 2*time.Second); errors.Is(err, shared.ErrForeign) {
			return nil, err
		}
		f.uploader.Start(ctx)
	}
	if f.Redis != nil {
		f.beat(ctx)
		f.owner.Go(ctx, f.keepBeating)
	}
	return f, nil
}

func (f *Fleet) addRoutes() {
	f.endpoint.Handle("GET "+contentPath+"{digest}", f.serveContent)
	Answer(f, pingCall, func(context.Context, struct{}) (struct{}, error) { return struct{}{}, nil })
	Answer(f, verifyCall, f.Store.VerifyFile)
	Answer(f, tagCall, func(_ context.Context, name storage.TagName) (storage.Tag, error) {
		return f.Store.Tag(name), nil
	})
}

// Close leaves the fleet.
func (f *Fleet) Close() {
	f.owner.Close()
	f.members.Leave()
	f.Bucket.Drain()
	f.endpoint.Close()
}
