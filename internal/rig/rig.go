// Package rig assembles a mirror and its upstream on loopback sockets, for tests.
package rig

import (
	"bytes"
	"cmp"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

// Host is the name of the rig's upstream, which is also the default one.
const Host = "up.test"

// Options shape a rig. Tags are revalidated each time unless TagTTL is set.
type Options struct {
	Upstream         registrytest.Options
	MaxSize          int64
	TagTTL           time.Duration
	MaxBlobResponses int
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
	Mirror    *mirror.Mirror

	options Options
	stop    func()
}

// Upstream starts an upstream that ends with the test.
func Upstream(t testing.TB, options registrytest.Options) *registrytest.Upstream {
	t.Helper()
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
	r.Mirror = mirror.New(mirror.Config{Store: r.Store, Upstreams: r.Upstreams, TagTTL: r.options.TagTTL, Log: r.Log})
	handler, err := registry.NewHandler(registry.Config{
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

// BlobFile is where a data folder keeps d.
func BlobFile(dir string, d oci.Digest) string {
	return filepath.Join(dir, "blobs", strings.Replace(string(d), ":", "/", 1))
}

// Partials lists the unfinished downloads in a data folder.
func Partials(dir string) []string {
	names, _ := filepath.Glob(filepath.Join(dir, "partial", "*"))
	return names
}

// FolderSize adds up the files and folders under dir.
func FolderSize(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil { // It may have been evicted since.
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

// File writes a temporary file and returns its path.
func File(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

// Eventually waits for a condition, far longer than it should ever take.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	started := time.Now()
	for !condition() {
		waited := time.Since(started)
		require.Less(t, waited, 30*time.Second, "gave up waiting until %s", what)
		// In virtual time a pause is free but a look is not, so a long wait looks less often.
		time.Sleep(min(max(waited/20, 5*time.Millisecond), 250*time.Millisecond))
	}
}

// Buffer collects output from many goroutines.
type Buffer struct {
	mu    sync.Mutex
	bytes bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytes.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytes.String()
}
