// Package agent runs on each node. It points containerd at the mirror while that
// answers, proves that the runtime uses it, and pre-pulls images.
package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/nodeconfig"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// Config holds the dependencies and settings of an Agent.
type Config struct {
	Kubeconfig string
	// Node and Pod are this agent's own.
	Node, Pod string
	// Service has the mirror's address. Hosts.Mirror, if it is set, overrules that.
	Service string
	Hosts   nodeconfig.Config
	// CAFile, in the agent's own file system, is copied to the node.
	CAFile      string
	Dir, Socket string

	StartupTaint   string
	StartupTimeout time.Duration

	// PrePull names the ConfigMap with the jobs.
	PrePull         string
	ConcurrentPulls int

	Log   *slog.Logger
	Meter metric.Meter
}

// state is how far the node's pulls get. Its value is a metric label and, but for the
// first two, an Event's reason.
type state string

const (
	starting     state = "Starting"
	proven       state = "Proven"
	mirrorDown   state = "MirrorDown"
	cannotWrite  state = "CannotWrite"
	runtimeDown  state = "RuntimeDown"
	notUsed      state = "MirrorNotUsed"
	cannotBeUsed state = "RuntimeCannotReachMirror"
)

// Agent looks after one node.
type Agent struct {
	Config
	client  *k8s.Client
	runtime runtime
	node    *k8s.View[node]
	started time.Time
	every   intervals

	mirror atomic.Pointer[string] // the URL that the node's files name; nil while there are none
	state  atomic.Pointer[state]
}

// intervals say how often the agent does each thing. Tests shorten them.
type intervals struct {
	probe      time.Duration // of the mirror; also between tries of a failed API call
	poll       time.Duration // of the node's taints and the jobs, which are in memory
	proof      time.Duration
	retryProof time.Duration
	recheck    time.Duration // of a pulled image, since the kubelet may have removed it
	retryPull  time.Duration
}

var defaultIntervals = intervals{
	probe:      2 * time.Second,
	poll:       time.Second,
	proof:      5 * time.Minute,
	retryProof: 10 * time.Second,
	recheck:    5 * time.Minute,
	retryPull:  30 * time.Second,
}

type node struct {
	reference corev1.ObjectReference
	labels    labels.Set
	taints    []corev1.Taint
}

// New checks the configuration. It contacts nobody.
func New(c Config) (a *Agent, err error) {
	a = &Agent{Config: c, started: time.Now(), every: defaultIntervals}
	a.state.Store(new(starting))
	_, err = a.plan(cmp.Or(c.Hosts.Mirror, "https://mirror.invalid"))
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
	a.Hosts.Agent = a.client.Namespace + "/" + cmp.Or(c.Service, "larder")
	a.runtime, err = dialRuntime(c.Socket)
	if err != nil {
		return nil, err
	}
	_, err = c.Meter.Int64ObservableGauge("larder_node_state",
		metric.WithDescription("1 for the state that this node's use of the mirror is in."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(1, metric.WithAttributes(attribute.String("state", string(*a.state.Load()))))
			return nil
		}))
	return a, err
}

func nodeOf(object *unstructured.Unstructured) node {
	n, _ := k8s.Decode[corev1.Node](object) // The API server has validated it.
	return node{reference: k8s.Reference(object), labels: n.Labels, taints: n.Spec.Taints}
}

// Run works until ctx ends, and then removes its files.
func (a *Agent) Run(ctx context.Context) error {
	a.node = k8s.Watch(ctx, a.client, k8s.Query{Resource: k8s.Nodes, Name: a.Node}, nodeOf, func() {})
	var all background.Group
	all.GoRestarting(ctx, func() { a.keepProving(ctx) })
	all.GoRestarting(ctx, func() { a.liftStartupTaint(ctx) })
	if a.PrePull != "" {
		all.GoRestarting(ctx, func() { a.keepPulling(ctx) })
	}
	background.Restarting(ctx, func() { a.keepHosts(ctx) })
	err := a.removeHosts()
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

func (a *Agent) setState(ctx context.Context, s state, message string) {
	before := a.state.Swap(&s)
	if *before != s {
		level := slog.LevelWarn
		if s == proven {
			level = slog.LevelInfo
		}
		a.Log.Log(ctx, level, message, "state", s)
	}
	if s != proven {
		a.warn(ctx, string(s), "", message)
	}
}

// warn does not wait for the API, whose failure must not keep a hung mirror's files in place.
func (a *Agent) warn(ctx context.Context, reason, topic, message string) {
	if n, known := a.thisNode(); known {
		background.Go(func() { a.client.Event(ctx, n.reference, corev1.EventTypeWarning, reason, topic, message) })
	}
}
