package agent

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/nodeconfig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
)

const nodeName = "node-1"

// testNode is a node with a fake runtime, in a fake cluster with a real mirror.
type testNode struct {
	t          *testing.T
	api        *k8stest.Server
	up         *registrytest.Upstream
	runtime    *fakeRuntime
	metrics    k8stest.Metrics
	logs       *rig.Buffer
	config     Config
	agent      *Agent
	mirrorDown atomic.Bool
	stop       func()
	// stall is the relay's, for a test that waits for it.
	stall time.Duration
}

// newNode also makes the test parallel.
func newNode(t *testing.T) *testNode {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	n := &testNode{t: t, api: k8stest.New(t), metrics: k8stest.NewMetrics(t), logs: r.Logs, up: r.Up}

	target, err := url.Parse(r.URL)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = r.HTTP.Transport
	balancer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n.mirrorDown.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(balancer.Close)

	n.config = Config{
		Kubeconfig: n.api.Kubeconfig,
		Node:       nodeName,
		Hosts:      nodeconfig.Config{Mirror: balancer.URL, Upstreams: []string{"up.test", "other.test"}},
		Dir:        t.TempDir(),
		Socket:     socketPath(t),
		Log:        r.Log,
		Meter:      n.metrics.Meter,
	}
	n.runtime = newFakeRuntime(n.config.Dir)
	n.applyNode("")
	return n
}

func (n *testNode) applyNode(taints string) {
	n.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {pool: a}}, spec: {taints: [%s]}}`,
		nodeName, taints))
}

func (n *testNode) start() {
	n.runtime.serve(n.t, n.config.Socket)
	n.startAgent()
}

func (n *testNode) startAgent() {
	a, err := New(n.config)
	require.NoError(n.t, err)
	n.agent = a
	const soon = 20 * time.Millisecond
	a.every = intervals{probe: soon, poll: soon, proof: time.Hour, retryProof: soon, recheck: soon, retryPull: soon}
	a.every.handOver = 5 * time.Second
	a.every.stall = cmp.Or(n.stall, time.Minute)

	ctx, cancel := context.WithCancel(n.t.Context())
	done := make(chan error, 1)
	background.Go(func() { done <- a.Run(ctx) })
	n.stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(n.t, <-done)
	})
	n.t.Cleanup(n.stop)
}

func (n *testNode) awaitState(want state) {
	n.t.Helper()
	rig.Eventually(n.t, "the state is "+string(want), func() bool {
		return n.metrics.Gauge("larder_node_state")[string(want)] == 1
	})
}

func (n *testNode) hostsFile(host string) string {
	return filepath.Join(n.config.Dir, host, "hosts.toml")
}

func (n *testNode) readHosts(host string) string {
	content, err := os.ReadFile(n.hostsFile(host))
	require.NoError(n.t, err)
	return string(content)
}

func (n *testNode) writeForeignHosts(host string) {
	require.NoError(n.t, os.MkdirAll(filepath.Dir(n.hostsFile(host)), 0o755))
	require.NoError(n.t, os.WriteFile(n.hostsFile(host), []byte("# theirs"), 0o644))
}

func (n *testNode) taints() (keys []string) {
	for _, taint := range k8stest.Get[corev1.Node](n.api, "nodes", "", nodeName).Spec.Taints {
		keys = append(keys, taint.Key)
	}
	return keys
}

func TestHostsFilesExistOnlyWhileTheMirrorAnswers(t *testing.T) {
	n := newNode(t)
	n.start()
	n.awaitState(proven)
	require.Contains(t, n.readHosts("up.test"), n.config.Hosts.Mirror)

	n.mirrorDown.Store(true)
	require.Contains(t, n.api.AwaitEvent(nodeName, "MirrorDown"), "503 Service Unavailable")
	n.awaitState(mirrorDown)
	require.NoFileExists(t, n.hostsFile("up.test"))

	n.mirrorDown.Store(false)
	n.awaitState(proven)
	require.Contains(t, n.readHosts("up.test"), n.config.Hosts.Mirror)

	n.stop()
	require.NoFileExists(t, n.hostsFile("up.test"))
}

func TestHostsFilesDoNotWaitForTheAPI(t *testing.T) {
	n := newNode(t)
	n.api.Break("nodes", k8stest.Hang)
	n.start()
	n.awaitState(proven)

	n.mirrorDown.Store(true)
	n.awaitState(mirrorDown)
	require.NoFileExists(t, n.hostsFile("up.test"))
}

func TestMirrorIsFoundThroughItsService(t *testing.T) {
	n := newNode(t)
	mirror, err := url.Parse(n.config.Hosts.Mirror)
	require.NoError(t, err)
	n.config.Hosts.Mirror = ""
	n.config.Service = "mirror"
	n.start()
	require.Contains(t, n.api.AwaitEvent(nodeName, "MirrorDown"), "the Service mirror has not been found")

	n.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {namespace: larder, name: mirror},
		spec: {clusterIP: %q, ports: [{name: http, port: %s}]}}`, mirror.Hostname(), mirror.Port()))
	n.awaitState(proven)
	require.Contains(t, n.readHosts("up.test"), mirror.String())
}

func TestOtherToolsFilesAreLeftAlone(t *testing.T) {
	n := newNode(t)
	n.writeForeignHosts("other.test")
	n.start()
	n.awaitState(proven)
	require.Contains(t, n.api.AwaitEvent(nodeName, "HostsLeftAlone"), "other.test are left alone")

	n.stop()
	require.Equal(t, "# theirs", n.readHosts("other.test"))
}

func TestNodeThatBypassesTheMirrorSaysWhy(t *testing.T) {
	elsewhere := t.TempDir()
	for name, test := range map[string]struct {
		arrange func(*testNode)
		want    state
		says    string
	}{
		"another folder": {
			arrange: func(n *testNode) { n.runtime.settings.configPath = elsewhere },
			want:    notUsed,
			says:    fmt.Sprintf("config_path is %q", elsewhere),
		},
		"no folder": {
			arrange: func(n *testNode) { n.runtime.settings.configPath = "" },
			want:    notUsed,
			says:    "config_path is unset",
		},
		"containerd 2": {
			arrange: func(n *testNode) { n.runtime.settings = runtimeSettings{name: "containerd", hidesConfig: true} },
			want:    notUsed,
			says:    "config_path is probably unset",
		},
		"another runtime": {
			arrange: func(n *testNode) { n.runtime.settings = runtimeSettings{name: "cri-o"} },
			want:    notUsed,
			says:    "cri-o v1 does not read hosts.toml",
		},
		"bad proxy": {
			arrange: func(n *testNode) { n.runtime.settings.badProxy = true },
			want:    cannotBeUsed,
			says:    "look at its proxy settings",
		},
		"another tool has every host": {
			arrange: func(n *testNode) { n.writeForeignHosts("_default") },
			want:    notUsed,
			says:    "are left alone",
		},
		"a file is in the way": {
			arrange: func(n *testNode) {
				require.NoError(n.t, os.WriteFile(filepath.Join(n.config.Dir, "up.test"), nil, 0o644))
			},
			want: cannotWrite,
			says: "cannot be written",
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			test.arrange(n)
			n.start()
			require.Contains(t, n.api.AwaitEvent(nodeName, string(test.want)), test.says)
			n.awaitState(test.want)
		})
	}
}

func TestStartupTaintIsRemovedOnceTheMirrorIsProven(t *testing.T) {
	n := newNode(t)
	n.applyNode("{key: starting, effect: NoSchedule}, {key: gpu, effect: NoSchedule}")
	n.config.StartupTaint = "starting"
	n.config.StartupTimeout = time.Hour
	n.startAgent()
	require.Contains(t, n.api.AwaitEvent(nodeName, string(runtimeDown)), n.config.Socket)
	require.Equal(t, []string{"starting", "gpu"}, n.taints())

	n.runtime.serve(t, n.config.Socket)
	rig.Eventually(t, "the taint is removed", func() bool { return len(n.taints()) < 2 })
	require.Equal(t, []string{"gpu"}, n.taints())
	require.Empty(t, n.api.Events(nodeName, "StartupTimeout"))
}

func TestStartupTaintIsRemovedAfterTheTimeout(t *testing.T) {
	n := newNode(t)
	n.applyNode("{key: starting, effect: NoSchedule}")
	n.config.StartupTaint = "starting"
	n.config.StartupTimeout = time.Millisecond
	n.mirrorDown.Store(true)
	n.start()
	n.api.AwaitEvent(nodeName, "StartupTimeout")
	require.Empty(t, n.taints())
}

func TestWrongSettingsAreRefusedByName(t *testing.T) {
	n := newNode(t)
	for says, change := range map[string]func(*Config){
		"--node-name":        func(c *Config) { c.Node = "" },
		"--mirror-service":   func(c *Config) { c.Hosts.Mirror = "" },
		"--pod-name":         func(c *Config) { c.PrePull = "jobs" },
		"--mirror-ca":        func(c *Config) { c.CAFile = filepath.Join(c.Dir, "missing") },
		"--kubeconfig":       func(c *Config) { c.Kubeconfig = filepath.Join(c.Dir, "missing") },
		"the mirror must be": func(c *Config) { c.Hosts.Mirror = strings.TrimPrefix(c.Hosts.Mirror, "http://") },
	} {
		config := n.config
		change(&config)
		_, err := New(config)
		require.ErrorContains(t, err, says)
	}
}

func TestOneSickReplicaDoesNotTakeTheMirrorAway(t *testing.T) {
	n := newNode(t)
	var probes atomic.Int64
	balancer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if probes.Add(1)%4 != 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(balancer.Close)
	n.config.Hosts.Mirror = balancer.URL
	n.startAgent()
	rig.Eventually(t, "many probes have failed", func() bool { return probes.Load() > 30 })
	require.NotContains(t, n.logs.String(), mirrorDown)
}

func TestProofSaysThatItDoesNotCoverALazyPuller(t *testing.T) {
	n := newNode(t)
	n.runtime.settings.snapshots = "/var/lib/soci-snapshotter-grpc"
	n.start()
	n.awaitState(proven)
	require.Contains(t, n.agent.report().Message, "but the snapshotter soci may download layers around the mirror")
	require.Contains(t, n.api.AwaitEvent(nodeName, "LazyPuller"), "own settings")
}
