// Package agent runs on each node. It points containerd at the mirror while that
// answers, proves that the runtime uses it, and pre-pulls images.
package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/nodeconfig"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

// Config holds the dependencies and settings of an Agent.
type Config struct {
	Kubeconfig string
	// Node and Pod are this agent's own.
	Node, Pod string
	// DaemonSet names the agent's own, and its service account. With it the agent leaves its files
	// to the next one, and reports the node's state. Without it the files go when the agent stops.
	DaemonSet string
	// Service has the mirror's address. Hosts.Mirror, if it is set, overrules that.
	Service string
	Hosts   nodeconfig.Config
	// CAFile, in the agent's own file system, is copied to the node.
	CAFile      string
	Dir, Socket string

	StartupTaint   string
	StartupTimeout time.Duration

	// PrePull names the ConfigMap that turns pre-pulling on. Those of the jobs are named after it.
	PrePull         string
	ConcurrentPulls int

	Log   *slog.Logger
	Meter metric.Meter
}

// state is how far the node's pulls get. Its value is a metric label and, but for the
// first two, an Event's reason.
type state string

const (
	starting     state = k8s.Starting
	proven       state = k8s.Proven
	mirrorDown   state = "MirrorDown"
	cannotWrite  state = "CannotWrite"
	runtimeDown  state = "RuntimeDown"
	notUsed      state = "MirrorNotUsed"
	cannotBeUsed state = "RuntimeCannotReachMirror"
)

// condition is a state with its cause, and what mends it.
type condition struct {
	state        state
	message, fix string
}

// placeholderMirror stands in where the mirror's address does not matter.
const placeholderMirror = "https://mirror.invalid"

// Agent looks after one node.
type Agent struct {
	Config
	install string // NAMESPACE/SERVICE
	client  *k8s.Client
	runtime runtime
	node    *k8s.View[node]
	account *k8s.View[string] // nil outside a DaemonSet
	started time.Time
	every   intervals

	entries   atomic.Pointer[entries] // nil while the agent has no files
	condition atomic.Pointer[condition]
	spegelUp  atomic.Bool

	// files is held while the hosts files are changed.
	files  sync.Mutex
	relays map[string][]string // the URLs of those that are open, by registry
}

// intervals say how often the agent does each thing. Tests shorten them.
type intervals struct {
	probe      time.Duration // of the mirror; also between tries of a failed API call
	poll       time.Duration // of the node's taints and state, which are in memory
	proof      time.Duration
	retryProof time.Duration
	recheck    time.Duration // of a pulled image, since the kubelet may have removed it
	retryPull  time.Duration
	stall      time.Duration // after which a relay gives up on its source
	handOver   time.Duration // the most that a stopping agent takes to learn whether another will follow
}

var defaultIntervals = intervals{
	probe:      2 * time.Second,
	poll:       time.Second,
	proof:      5 * time.Minute,
	retryProof: 10 * time.Second,
	recheck:    5 * time.Minute,
	retryPull:  30 * time.Second,
	stall:      5 * time.Second,
	handOver:   10 * time.Second,
}

type node struct {
	reference corev1.ObjectReference
	placement placement.Node
	taints    []corev1.Taint
}

// New checks the configuration. It contacts nobody.
func New(c Config) (a *Agent, err error) {
	a = &Agent{Config: c, started: time.Now(), every: defaultIntervals, relays: map[string][]string{}}
	a.condition.Store(&condition{state: starting})
	_, err = a.plan(cmp.Or(c.Hosts.Mirror, placeholderMirror))
	switch {
	case err != nil:
		return nil, err
	case c.Node == "" || c.Service+c.Hosts.Mirror == "":
		return nil, errors.New("the agent needs --node-name, and --mirror or --mirror-service")
	case c.PrePull != "" && (c.Pod == "" || c.ConcurrentPulls < 1):
		return nil, errors.New("pre-pulling needs --pod-name, and --concurrent-pulls of 1 or more")
	}
	a.client, err = k8s.New(c.Kubeconfig, c.Log)
	if err != nil {
		return nil, err
	}
	a.install = a.client.Namespace + "/" + cmp.Or(c.Service, "larder")
	a.Hosts.Agent = a.install + runningSuffix
	a.runtime, err = dialRuntime(c.Socket)
	if err != nil {
		return nil, err
	}
	_, err = c.Meter.Int64ObservableGauge("larder_node_state",
		metric.WithDescription("1 for the state that this node's use of the mirror is in."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(1, metric.WithAttributes(attribute.String("state", string(a.state()))))
			return nil
		}))
	return a, err
}

func nodeOf(object *unstructured.Unstructured) node {
	n, _ := k8s.Decode[corev1.Node](object) // The API server has validated it.
	return node{reference: k8s.Reference(object), placement: placement.NodeOf(n), taints: n.Spec.Taints}
}

// Run works until ctx ends. It then removes its files, unless its DaemonSet will start another agent.
func (a *Agent) Run(ctx context.Context) error {
	release := a.lockFolder(ctx)
	defer release()
	if ctx.Err() != nil {
		return a.runtime.Close()
	}
	_ = a.adopt() // It is tried again with each write, where a failure shows.

	stopWatching := a.watchAccount(ctx)
	defer stopWatching()
	a.node = k8s.Watch(ctx, a.client, k8s.Query{Resource: k8s.Nodes, Name: a.Node}, nodeOf, func() {})
	var all background.Group
	all.GoRestarting(ctx, func() { a.keepProving(ctx) })
	all.GoRestarting(ctx, func() { a.liftStartupTaint(ctx) })
	if a.DaemonSet != "" {
		all.GoRestarting(ctx, func() { a.keepReporting(ctx) })
	}
	if a.Hosts.Spegel.Address != "" {
		all.GoRestarting(ctx, func() { a.keepProbingSpegel(ctx) })
	}
	var pulling background.Group
	if a.PrePull != "" {
		pulling.GoRestarting(ctx, func() { a.keepPulling(ctx) })
	}
	background.Restarting(ctx, func() { a.keepHosts(ctx) })
	pulling.Wait() // A pull that ends takes its relay out of the files.
	err := a.handOver(ctx)
	all.Wait()
	return errors.Join(err, a.runtime.Close())
}

// thisNode is false until the API has answered.
func (a *Agent) thisNode() (node, bool) {
	if nodes := a.node.Items(); len(nodes) > 0 {
		return nodes[0], true
	}
	return node{}, false
}

func (a *Agent) state() state { return a.condition.Load().state }

func (a *Agent) setCondition(ctx context.Context, c condition) {
	// A cause may differ each time, as by a port's number, and is not worth a write to the API for that.
	before := a.condition.Load()
	if before.state == c.state && before.fix == c.fix && c.state != proven {
		c = *before
	}
	a.condition.Store(&c)
	if c.state == proven {
		if before.state != proven {
			a.Log.Info(c.message, "state", c.state)
		}
		return
	}
	message := c.message + "; " + c.fix
	if before.state != c.state {
		a.Log.Warn(message, "state", c.state)
	}
	a.warn(ctx, string(c.state), c.fix, message)
}

// warn does not wait for the API, whose failure must not keep a hung mirror's files in place.
func (a *Agent) warn(ctx context.Context, reason, topic, message string) {
	if n, known := a.thisNode(); known {
		background.Go(func() { a.client.Event(ctx, n.reference, corev1.EventTypeWarning, reason, topic, message) })
	}
}
