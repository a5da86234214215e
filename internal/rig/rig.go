// Package rig assembles a mirror and its upstream on loopback sockets, for tests.
package rig

import (
	"cmp"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

// Host is the name of the rig's upstream, which is also the default one.
const Host = "up.test"

// NoPrefetch as the PrefetchLimit is for tests that need an image to stay incomplete.
const NoPrefetch = -1

// Options shape a rig. Tags are revalidated each time unless TagTTL is set.
type Options struct {
	Upstream         registrytest.Options
	MaxSize          int64
	PrefetchLimit    int64 // 1 GiB if 0; see NoPrefetch
	TagTTL           time.Duration
	MaxBlobResponses int
	TagDelays        []moves.Rule
	// Configure may change the upstreams, whose first entry is Host.
	Configure func(*upstream.Config)

	pipes *pipes // nil on real sockets
}

// Rig is a running mirror.
type Rig struct {
	Client
	Up        *registrytest.Upstream
	Dir       string
	Logs      *Buffer
	Log       *slog.Logger
	Store     *storage.Store
	Upstreams *upstream.Set
	Moves     *moves.Tracker
	Mirror    *mirror.Mirror
	Activity  *registry.Activity

	options Options
	stop    func()
}

// Upstream starts an upstream that ends with the test.
func Upstream(t testing.TB, options registrytest.Options) *registrytest.Upstream {
	t.Helper()
	if options.Network == nil {
		options.Network = Loopback{T: t}
	}
	up, err := registrytest.Start(options)
	require.NoError(t, err)
	t.Cleanup(up.Stop)
	return up
}

// MoreUpstream starts another upstream on the rig's network. To use it, call Reconfigure.
func (r *Rig) MoreUpstream(options registrytest.Options) *registrytest.Upstream {
	options.Network = r.options.Upstream.Network
	return Upstream(r.t, options)
}

// Reconfigure restarts the mirror, with configure in place of that of its options.
func (r *Rig) Reconfigure(configure func(*upstream.Config)) {
	r.options.Configure = configure
	r.Restart()
}

// New starts a rig that ends with the test.
func New(t testing.TB, options Options) *Rig {
	t.Helper()
	r := &Rig{Up: Upstream(t, options.Upstream), Dir: t.TempDir(), Logs: new(Buffer), options: options}
	r.Log = slog.New(slog.NewTextHandler(r.Logs, nil))
	r.start(t)
	t.Cleanup(func() {
		r.stop()
		if t.Failed() {
			t.Log(r.Logs)
		}
	})
	return r
}

func (r *Rig) start(t testing.TB) {
	config := upstream.Config{
		NoBuiltIn: true,
		Log:       r.Log,
		Upstreams: []upstream.Upstream{{Name: Host, URL: r.Up.URL + r.options.Upstream.PathPrefix}},
	}
	if r.options.Upstream.TLS {
		config.Upstreams[0].CAFile = File(t, string(r.Up.CA()))
	}
	if r.options.pipes != nil {
		config.Dial = r.options.pipes.dial
	}
	if r.options.Configure != nil {
		r.options.Configure(&config)
	}

	var err error
	r.Upstreams, err = upstream.NewSet(config)
	require.NoError(t, err)
	r.Store, err = storage.Open(r.Dir, cmp.Or(r.options.MaxSize, 1<<30), r.Log)
	require.NoError(t, err)
	r.Moves, err = moves.Open(moves.Config{Rules: r.options.TagDelays, Store: r.Store, Log: r.Log})
	require.NoError(t, err)
	r.Mirror = mirror.New(mirror.Config{
		Moves:         r.Moves,
		Store:         r.Store,
		Upstreams:     r.Upstreams,
		TagTTL:        r.options.TagTTL,
		PrefetchLimit: cmp.Or(r.options.PrefetchLimit, 1<<30),
		Log:           r.Log,
	})
	r.Activity = registry.NewActivity()
	handler, err := registry.NewHandler(registry.Config{
		Activity:         r.Activity,
		Mirror:           r.Mirror,
		DefaultUpstream:  Host,
		MaxBlobResponses: r.options.MaxBlobResponses,
		Log:              r.Log,
	})
	require.NoError(t, err)

	server := r.serve(t, handler)
	r.stop = func() {
		server.CloseClientConnections()
		server.Close()
		r.Mirror.Close()
		r.Moves.Close()
		r.Upstreams.Close()
		require.NoError(t, r.Store.Close())
	}
}

// serve starts the pull API, and points the rig's client at it.
func (r *Rig) serve(t testing.TB, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	pipes := r.options.pipes
	if pipes != nil {
		require.NoError(t, server.Listener.Close())
		server.Listener, _ = pipes.Listen(t.Context(), "tcp", "127.0.0.1:0") // Pipes cannot fail to listen.
	}
	server.Start()
	r.Client = NewClient(t, server.URL)
	if pipes != nil {
		r.HTTP.Transport.(*http.Transport).DialContext = pipes.dial
	}
	return server
}

// Restart stops the mirror and starts a new one on the same data folder.
func (r *Rig) Restart() {
	r.stop()
	r.start(r.t)
}

// Repo names a repository of the rig's upstream.
func Repo(name string) oci.Repo { return oci.Repo{Host: Host, Name: name} }
