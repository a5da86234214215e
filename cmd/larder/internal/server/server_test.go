package server

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/internal/sendfile"
	"github.com/larder/larder/registry/registrytest"
)

// stack is a whole server, as larder serve would wire it.
type stack struct {
	*Server
	up            *registrytest.Upstream
	puller, asker rig.Client
	logs          *rig.Buffer
	stop          func()
}

func newStack(t testing.TB, options registrytest.Options, args ...string) *stack {
	return newStackOn(t, rig.Upstream(t, options), args...)
}

func newStackOn(t testing.TB, up *registrytest.Upstream, args ...string) *stack {
	return newStackWith(t, up, testSettings(t, up, args...))
}

func testSettings(t testing.TB, up *registrytest.Upstream, args ...string) Settings {
	var settings Settings
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	settings.AddFlags(flags)
	flags.String(ConfigFlag, "", "")
	require.NoError(t, flags.Parse(append([]string{
		"--listen=127.0.0.1:0", "--admin-listen=" + rig.ReservedAddress(t), "--data-dir=" + t.TempDir(),
		"--no-built-in-upstreams", "--upstream=up.test=" + up.URL, "--default-upstream=up.test",
		// On a slow machine, a probe would be counted among the requests that a test expects.
		"--upstream-probe-interval=0s",
	}, args...)))
	var err error
	settings.Sections, err = Resolve(flags, nil)
	require.NoError(t, err)
	// Under the race detector, real hashes in many tests at once take longer than a client may wait.
	settings.access.hashRounds = 1
	return settings
}

func newStackWith(t testing.TB, up *registrytest.Upstream, settings Settings) *stack {
	logs := new(rig.Buffer)
	server, err := New(t.Context(), settings, logs)
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of %s:\n%s", server.AdminAddress(), logs)
		}
	})
	s := &stack{Server: server, up: up, logs: logs}
	s.puller = rig.NewClient(t, "http://"+s.PullAddress())
	s.asker = rig.NewClient(t, "http://"+s.AdminAddress())
	return s
}

func (s *stack) run(t testing.TB) *stack {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- s.Run(ctx) }()
	s.stop = sync.OnceFunc(func() {
		s.puller.HTTP.CloseIdleConnections()
		cancel()
		require.NoError(t, <-done)
	})
	t.Cleanup(s.stop)
	return s
}

// metric adds up the series of a metric that have all the given labels.
func (s *stack) metric(name string, labels ...string) float64 { return s.asker.Metric(name, labels...) }

// sendfileSpy counts the bytes that reach a connection in the form that goes by sendfile.
type sendfileSpy struct {
	net.Listener
	sent atomic.Int64
}

type spiedConn struct {
	*net.TCPConn
	spy *sendfileSpy
}

func (s *sendfileSpy) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return spiedConn{TCPConn: conn.(*net.TCPConn), spy: s}, nil
}

func (c spiedConn) ReadFrom(source io.Reader) (int64, error) {
	if r, ok := source.(sendfile.Range); ok {
		c.spy.sent.Add(r.Size())
	}
	return c.TCPConn.ReadFrom(source)
}

// receiveTraces points the standard variable at a receiver, and returns the trace ID of each span name.
func receiveTraces(t *testing.T) *sync.Map {
	var spans sync.Map
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export collector.ExportTraceServiceRequest
		if body, err := io.ReadAll(r.Body); err != nil || proto.Unmarshal(body, &export) != nil {
			t.Error("unreadable export")
		}
		for _, resource := range export.GetResourceSpans() {
			for _, scope := range resource.GetScopeSpans() {
				for _, span := range scope.GetSpans() {
					spans.Store(span.GetName(), string(span.GetTraceId()))
				}
			}
		}
	}))
	t.Cleanup(receiver.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.URL)
	t.Setenv("OTEL_TRACES_EXPORTER", "")
	return &spans
}

func TestHitReachesSendfileThroughTheWholeStack(t *testing.T) {
	receiveTraces(t)
	s := newStack(t, registrytest.Options{}, "--log-level=debug")
	spy := &sendfileSpy{Listener: s.pull.Listener}
	s.pull.Listener = spy
	s.run(t)
	blob := s.up.AddBlob("app", 1<<20)
	s.puller.PullBlob("app", blob)
	spy.sent.Store(0)
	s.puller.PullBlob("app", blob)
	require.GreaterOrEqual(t, spy.sent.Load(), blob.Size-512, "net/http copies only the first 512 bytes")
	rig.Eventually(t, "the bytes are counted", func() bool {
		return s.metric("larder_served_bytes_total", `result="hit"`) == float64(blob.Size)
	})
}

func TestTraceRunsFromRequestToUpstream(t *testing.T) {
	spans := receiveTraces(t)
	s := newStack(t, registrytest.Options{}).run(t)
	s.puller.PullBlob("app", s.up.AddBlob("app", 1000))
	s.stop()
	root, ok := spans.Load("GET blob")
	require.True(t, ok)
	for _, name := range []string{"download", "upstream GET"} {
		id, _ := spans.Load(name)
		require.Equal(t, root, id, name)
	}
}

func TestTracingIsOffUnlessAskedFor(t *testing.T) {
	t.Setenv("OTEL_TRACES_EXPORTER", "")
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "")
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "")
	tracer, _ := newTracer(t.Context(), slog.New(slog.DiscardHandler))
	require.Nil(t, tracer)
}

func TestMetricsAndLogsSayWhatHappened(t *testing.T) {
	withQuota := registrytest.Options{Quirks: registrytest.Quirks{Quota: 100}}
	s := newStack(t, withQuota, "--tag-ttl=0s", "--max-size=1MiB").run(t)
	image := s.up.AddImage("app", "v1", 500<<10)
	s.puller.PullBlob("app", s.up.AddBlob("app", 500<<10))
	s.puller.Pull("app", "v1", image)
	s.up.Stop()
	s.puller.Pull("app", "v1", image)
	s.puller.Head(rig.ManifestPath("app", "v2"))
	s.puller.Head(rig.ManifestPath("app", "v1") + "?ns=stranger.test")

	require.Equal(t, map[string]float64{
		"hit":         4,
		"miss":        4,
		"stale":       1,
		"unreachable": 1,
		"failures":    2,
		"quota":       99,
		"evictions":   1,
		"blobs":       3,
	}, map[string]float64{
		"hit":         s.metric("larder_requests_total", `result="hit"`, `upstream="up.test"`),
		"miss":        s.metric("larder_requests_total", `result="miss"`),
		"stale":       s.metric("larder_requests_total", `result="stale"`),
		"unreachable": s.metric("larder_requests_total", `result="unreachable"`),
		"failures":    s.metric("larder_upstream_failures_total", `cause="unreachable"`),
		"quota":       s.metric("larder_upstream_quota_remaining"),
		"evictions":   s.metric("larder_store_evictions_total"),
		"blobs":       s.metric("larder_store_blobs"),
	})
	require.Equal(t, s.up.BytesSent(registrytest.Match{}), int64(s.metric("larder_fetched_bytes_total")))
	require.Regexp(t, `pull failed.*reference=up.test/app:v2.*connection refused`, s.logs.String())

	require.NotContains(t, string(s.asker.Get("/metrics").Body), "stranger", "a client must not be able to make labels")
	requireMetricsInManual(t, s)
}

func requireMetricsInManual(t *testing.T, s *stack) {
	exported := string(s.asker.Get("/metrics").Body)
	manual, err := os.ReadFile("../../../../docs/operations.md")
	require.NoError(t, err)
	for _, name := range regexp.MustCompile(`# TYPE (larder_\w+)`).FindAllStringSubmatch(exported, -1) {
		require.True(t, strings.Contains(string(manual), "`"+name[1]+"`"), "%s is not in the manual", name[1])
	}
}

func TestHealthFailsIfThePullListenerDoesNotAnswer(t *testing.T) {
	s := newStack(t, registrytest.Options{})
	var hung atomic.Bool
	working := s.pull.server.Handler
	s.pull.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if hung.Load() {
			<-r.Context().Done()
		}
		working.ServeHTTP(w, r)
	})
	s.run(t).up.Stop()
	require.Equal(t, http.StatusOK, s.asker.Get("/healthz").Status)
	require.Equal(t, http.StatusOK, s.asker.Get("/readyz").Status)
	hung.Store(true)
	require.Equal(t, http.StatusServiceUnavailable, s.asker.Get("/healthz").Status)
}

func TestCrowdGetsWholeBlobsOnConnectionsThatThenClose(t *testing.T) {
	t.Parallel()
	s := newStack(t, registrytest.Options{}).run(t)
	cached, cold := s.up.AddBlob("app", 100_000), s.up.AddBlob("app", 100_000)
	s.puller.PullBlob("app", cached)
	release := s.up.Inject(fault{StallAt: 1000})
	var crowd []*rig.Reply
	for range 260 {
		crowd = append(crowd, s.puller.Open(http.MethodGet, rig.BlobPath("app", cold.Digest), ""))
	}
	before := s.metric("larder_served_bytes_total", `result="hit"`)
	s.puller.PullBlob("app", cached)
	require.Equal(t, cached.Bytes()[10:20], s.puller.Get(rig.BlobPath("app", cached.Digest), "Range", "bytes=10-19").Body)
	rig.Eventually(t, "the bytes are counted", func() bool {
		return s.metric("larder_served_bytes_total", `result="hit"`) == before+100_010
	})
	release()
	for _, reply := range crowd {
		s.puller.Want(reply.Finish(), cold.Digest)
	}
}
