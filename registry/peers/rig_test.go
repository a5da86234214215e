package peers_test

import (
	"cmp"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/registry/peers/internal/members"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

// longTimeout is for calls that are expected to be answered.
const longTimeout = time.Minute

// cluster is what the replicas of one test have in common.
type cluster struct {
	t     *testing.T
	up    *registrytest.Upstream
	redis *miniredis.Miniredis
}

func newCluster(t *testing.T) *cluster {
	t.Helper()
	t.Parallel()
	redis := miniredis.NewMiniRedis()
	require.NoError(t, redis.StartAddr(rig.ReservedAddress(t)))
	t.Cleanup(redis.Close)
	return &cluster{t: t, up: rig.Upstream(t, registrytest.Options{}), redis: redis}
}

// expireLeases ends the leases that a stopped replica has left. Time stands still in a miniredis.
func (c *cluster) expireLeases() { c.redis.FastForward(members.LeaseLife) }

// options are the settings of one replica.
type options struct {
	key     string
	dataDir string
	noRedis bool
	// objects is the folder of the object store, if there is one.
	objects     string
	objectLimit int64
}

// replica is a real mirror with its pull API and its routes for peers, each on a loopback socket.
type replica struct {
	*peers.Fleet
	client  rig.Client
	mirror  *mirror.Mirror
	dataDir string
	logs    *rig.Buffer
	metrics *sdkmetric.ManualReader
	// cutOff makes the replica drop every request of a peer.
	cutOff atomic.Bool
	stop   func()
}

// start adds a replica, which ends with the test.
func (c *cluster) start(o options) *replica {
	t := c.t
	t.Helper()
	r := &replica{dataDir: cmp.Or(o.dataDir, t.TempDir()), logs: new(rig.Buffer), metrics: sdkmetric.NewManualReader()}
	log := slog.New(slog.NewTextHandler(r.logs, nil))
	store, err := storage.Open(r.dataDir, 1<<30, log)
	require.NoError(t, err)

	admin := rig.ReservedServer(t, http.HandlerFunc(r.servePeer))
	config := peers.Config{
		Store:       store,
		BucketLimit: cmp.Or(o.objectLimit, 1<<30),
		Self:        "http://" + admin.Listener.Addr().String(),
		Key:         o.key,
		Log:         log,
		Meter:       sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.metrics)).Meter("test"),
	}
	if !o.noRedis {
		config.Redis = c.connect(log)
	}
	if o.objects != "" {
		config.Bucket, err = shared.NewObjectStore(t.Context(), "file://"+o.objects, log)
		require.NoError(t, err)
	}
	r.Fleet, err = peers.New(t.Context(), config)
	require.NoError(t, err)
	admin.Start()

	upstreams, err := upstream.NewSet(upstream.Config{
		NoBuiltIn: true,
		Log:       log,
		Upstreams: []upstream.Upstream{{Name: rig.Host, URL: c.up.URL}},
	})
	require.NoError(t, err)
	upstreams.ShareLimits(r.Fleet)
	r.mirror = mirror.New(mirror.Config{Store: store, Upstreams: upstreams, Fleet: r.Fleet, TagTTL: time.Hour, Log: log})
	handler, err := registry.NewHandler(registry.Config{Mirror: r.mirror, DefaultUpstream: rig.Host, Log: log})
	require.NoError(t, err)
	pull := httptest.NewServer(handler)
	r.client = rig.NewClient(t, pull.URL)

	r.stop = sync.OnceFunc(func() {
		pull.CloseClientConnections()
		admin.CloseClientConnections()
		r.mirror.Close()
		pull.Close()
		admin.Close()
		r.Close()
		upstreams.Close()
		require.NoError(t, store.Close())
	})
	t.Cleanup(func() {
		r.stop()
		if t.Failed() {
			t.Log(r.Self, "\n", r.logs)
		}
	})
	return r
}

func (c *cluster) connect(log *slog.Logger) *shared.Redis {
	client, err := shared.NewRedis(shared.RedisConfig{URL: "redis://" + c.redis.Addr(), Prefix: "test"}, log)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (r *replica) servePeer(w http.ResponseWriter, req *http.Request) {
	if r.cutOff.Load() {
		panic(http.ErrAbortHandler)
	}
	r.ServeHTTP(w, req)
}

// pair starts two replicas that know each other.
func (c *cluster) pair(o options) (a, b *replica) {
	c.t.Helper()
	a = c.start(o)
	b = c.start(o)
	c.meet(a, b)
	return a, b
}

// meet waits until each of the replicas can call all the others.
func (c *cluster) meet(all ...*replica) {
	c.t.Helper()
	for _, r := range all {
		rig.Eventually(c.t, "the replicas know each other", func() bool {
			r.Discover(c.t.Context())
			return r.Redis.Up() && len(r.Answering()) == len(all)-1
		})
	}
}

// downloads counts the times that the upstream has been asked for a blob's bytes.
func (c *cluster) downloads(blob registrytest.Blob) int {
	return c.up.Count(registrytest.Match{Method: http.MethodGet, Path: string(blob.Digest)})
}

// metric adds up the series of a metric, which must exist.
func (r *replica) metric(t *testing.T, name string) (sum int64) {
	t.Helper()
	var collected metricdata.ResourceMetrics
	require.NoError(t, r.metrics.Collect(t.Context(), &collected))
	all := collected.ScopeMetrics[0].Metrics
	i := slices.IndexFunc(all, func(m metricdata.Metrics) bool { return m.Name == name })
	require.NotEqual(t, -1, i, "there is no metric %s", name)

	var points []metricdata.DataPoint[int64]
	switch data := all[i].Data.(type) {
	case metricdata.Gauge[int64]:
		points = data.DataPoints
	case metricdata.Sum[int64]:
		points = data.DataPoints
	}
	for _, point := range points {
		sum += point.Value
	}
	return sum
}
