// Package kube turns a cluster's objects into warm lists, says on them what became
// of their images, and checks images as they are applied.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel/metric"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/internal/wake"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/assess"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
	"github.com/larder/larder/warmers/preflight"
)

// Config holds the dependencies and settings of a Controller.
type Config struct {
	// Kubeconfig is empty in a pod.
	Kubeconfig string
	// Namespaced watches only the pod's own namespace, and only what needs no ClusterRole.
	Namespaced  bool
	ImageCaches bool
	// Install names the StatefulSet that Larder runs as. Its node agents are the DaemonSet with "-agent" after that.
	Install string
	// Admission is set if the webhook is served.
	Admission bool
	// ExternalHost is the host name by which images may name the mirror.
	ExternalHost string

	Discover                            bool
	NamespaceSelector, WorkloadSelector string
	// CustomKinds are written GROUP/VERSION/RESOURCE.
	CustomKinds []string
	Refresh     time.Duration

	// PrePull names the ConfigMap that turns pre-pulling on. Those of the jobs are named after it.
	PrePull           string
	PrePullNamespaces []string
	PrePullPrivate    bool

	// Mirror, Fleet and Platforms default to those that the Warmer was given.
	Mirror *mirror.Mirror
	// Fleet decides which replica writes to the API.
	Fleet *peers.Fleet
	// Platforms are the configured ones, without the nodes'. Empty means all.
	Platforms []oci.Platform

	Log   *slog.Logger
	Meter metric.Meter
}

// listKeeper is what the controller's loop needs of a [warmers.Warmer].
type listKeeper interface {
	Declare(source string, owned func(warmers.Key) bool, wanted map[warmers.Key]warmers.Spec) map[warmers.Key]error
	HasSpec(key warmers.Key, revision int64, spec warmers.Spec) bool
	LastStatuses() []warmers.Status
	StatusVersion() string
	Refresh(key warmers.Key) error
	SetNodePlatforms(platforms []oci.Platform)
}

// Controller keeps the warm lists in step with a cluster. It never stops a pull, and
// releases no pin while the API does not answer.
type Controller struct {
	Config
	client                *k8s.Client
	lists                 listKeeper
	checks                imageChecker
	namespaces, workloads labels.Selector
	custom                []k8s.Resource
	accounts              *k8s.Memo[[]string]
	// Tests shorten these.
	loopEvery, upkeepEvery, rereadEvery time.Duration

	ctx     context.Context
	stop    context.CancelFunc
	running background.Group
	dirty   atomic.Bool
	// reportDue is set when a report is needed although no list has changed.
	reportDue atomic.Bool
	views     views

	nodes atomic.Pointer[[]assess.Node] // in the order of their names
	// nodesCounted is set once those are all of them.
	nodesCounted atomic.Bool
	pools        atomic.Pointer[placement.Pools]
	broken       atomic.Pointer[map[imageOf]preflight.Result]
	affected     atomic.Pointer[map[string]int64] // workloads with a broken image, by namespace
	admitted     admitted
	secrets      secretWatch
	// prePulls is the loop's last plan, and nil until all that goes into one has been seen.
	prePulls atomic.Pointer[prePullPlan]
	turnsDue wake.Signal
	// assessment is the loop's last, and looped the time of its last round.
	assessment   atomic.Pointer[assessment]
	looped       atomic.Pointer[time.Time]
	webhookState atomic.Pointer[string]

	// Only the loop uses these.
	announced *lru.Cache[types.UID, int64] // the revision of each list that was last said to be ready
	// announcedPrePulls has the jobs of each workload that were last said to be done.
	announcedPrePulls *lru.Cache[types.UID, string]
	matched           *lru.Cache[warmers.Key, listVersion]
	refused           map[warmers.Key]error
	// discovered is set once the workloads have been seen.
	discovered bool
	pullers    []puller
	// lastPods are those that each workload had when it last had any.
	lastPods      map[types.UID][]*workload
	ownSecrets    []string
	users         map[imageOf][]use
	platformsHeld *lru.Cache[imageOnPlatform, bool]
	// statusErr is why the last round could not write some WarmList's status.
	statusErr error
	incidents *lru.Cache[imageIn, incident]
}

type views struct {
	declared   map[string]*k8s.View[declaration] // by the prefix of their lists' names
	workloads  []*k8s.View[*workload]
	nodes      *k8s.View[assess.Node]
	namespaces *k8s.View[labels.Set]
	prePull    prePullViews
	install    installViews
	all        []interface{ Failure() string }
}

// New checks the configuration. It contacts nobody.
func New(config Config) (c *Controller, err error) {
	c = &Controller{Config: config, accounts: k8s.NewMemo[[]string](5 * time.Minute)}
	c.loopEvery = loopEvery
	c.upkeepEvery = upkeepEvery
	c.rereadEvery = rereadEvery
	c.namespaces, err = labels.Parse(config.NamespaceSelector)
	if err != nil {
		return nil, fmt.Errorf("--discover-namespaces: %w", err)
	}
	c.workloads, err = labels.Parse(config.WorkloadSelector)
	if err != nil {
		return nil, fmt.Errorf("--discover-selector: %w", err)
	}
	for _, kind := range config.CustomKinds {
		parts := strings.Split(strings.TrimSpace(kind), "/")
		if len(parts) != 3 || slices.Contains(parts, "") || parts[2] != strings.ToLower(parts[2]) {
			const example = "operators.coreos.com/v1alpha1/clusterserviceversions"
			return nil, fmt.Errorf("--discover-kind %q is not GROUP/VERSION/RESOURCE, such as %s", kind, example)
		}
		c.custom = append(c.custom, k8s.Resource{Group: parts[0], Version: parts[1], Resource: parts[2]})
	}
	if err := (warmers.Spec{Refresh: config.Refresh.String()}).Validate(); err != nil {
		return nil, fmt.Errorf("--discover-refresh: %w", err)
	}

	c.announced = bounded.NewLRU[types.UID, int64](10_000)
	c.announcedPrePulls = bounded.NewLRU[types.UID, string](10_000)
	c.matched = bounded.NewLRU[warmers.Key, listVersion](10_000)
	c.incidents = bounded.NewLRU[imageIn, incident](10_000)
	c.turnsDue = wake.New()
	c.nodes.Store(new([]assess.Node))
	c.pools.Store(new(placement.Pools))
	c.platformsHeld = bounded.NewLRU[imageOnPlatform, bool](50_000)
	c.assessment.Store(firstAssessment())
	c.looped.Store(new(time.Time))
	c.webhookState.Store(new(""))
	c.broken.Store(new(map[imageOf]preflight.Result))
	c.affected.Store(new(map[string]int64))
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.client, err = k8s.New(config.Kubeconfig, config.Log)
	if err != nil {
		return nil, err
	}
	c.client.PullSecrets.Changed = c.secrets.noteChange
	c.accounts.Changed = func(k8s.Name) { c.dirty.Store(true) }
	return c, c.observe()
}

// Keyring reads pull secrets for the warmer.
func (c *Controller) Keyring(ctx context.Context, namespace string, names []string) (upstream.Keyring, error) {
	return c.client.Keyring(ctx, namespace, names)
}

// Start begins to watch. Close the controller before the warmer.
func (c *Controller) Start(w *warmers.Warmer) {
	c.lists = w
	c.checks = w
	c.Mirror = cmp.Or(c.Mirror, w.Mirror)
	c.Fleet = cmp.Or(c.Fleet, w.Fleet)
	if c.Platforms == nil {
		c.Platforms = w.Platforms
	}

	c.watchDeclarations()
	if !c.Namespaced {
		c.views.nodes = watch(c, k8s.Query{Resource: k8s.Nodes}, nodeOf)
	}
	if !c.Namespaced && (c.Discover || c.Admission) {
		c.views.namespaces = watch(c, k8s.Query{Resource: k8s.Namespaces}, labelsOf)
	}
	if c.Discover {
		c.watchWorkloads()
	}
	if c.PrePulls() {
		c.watchPrePulls()
	}
	if c.Install != "" && !c.Namespaced {
		c.watchInstall()
	}
	if c.PrePulls() {
		c.running.GoRestarting(c.ctx, c.keepGivingTurns)
	}
	c.running.GoRestarting(c.ctx, c.run)
	c.running.GoRestarting(c.ctx, c.watchSecrets)
	c.running.GoRestarting(c.ctx, c.watchAccounts)
}

// Close stops watching.
func (c *Controller) Close() {
	c.awaitLastReport()
	c.stop()
	c.running.Wait()
}

// Namespace is the server's own.
func (c *Controller) Namespace() string { return c.client.Namespace }

// Warnings says what is wrong with Larder's place in the cluster.
func (c *Controller) Warnings() []string {
	warnings := c.watchFailures()
	if *c.webhookState.Load() == webhookNotCalled {
		warnings = append(warnings, webhookNotCalledWarning)
	}
	var mistyped []string
	for _, namespace := range c.namespaceLabels() {
		mistyped = append(mistyped, mistypedAdmission(namespace)...)
	}
	slices.Sort(mistyped)
	return append(warnings, mistyped...)
}

func (c *Controller) watchFailures() (failures []string) {
	for _, view := range c.views.all {
		if failure := view.Failure(); failure != "" {
			failures = append(failures, failure)
		}
	}
	return failures
}

// watch is for objects whose changes may alter a list.
func watch[T any](c *Controller, q k8s.Query, extract func(*unstructured.Unstructured) T) *k8s.View[T] {
	if c.Namespaced {
		q.Namespace = c.client.Namespace
	}
	return addView(c, q, extract, func() { c.dirty.Store(true) })
}

// addView starts a watch whose failures show among the controller's warnings.
func addView[T any](c *Controller, q k8s.Query, extract func(*unstructured.Unstructured) T, changed func()) *k8s.View[T] {
	view := k8s.Watch(c.ctx, c.client, q, extract, changed)
	c.views.all = append(c.views.all, view)
	return view
}

// reportSoon follows a change that alters no list.
func (c *Controller) reportSoon() { c.reportDue.Store(true) }

const (
	loopEvery = 500 * time.Millisecond
	// Admitted images expire, and so do the reports of agents.
	recountEvery = time.Minute
)

// run declares every list again after each change, and writes only what differs.
func (c *Controller) run() {
	var declared time.Time
	var spent time.Duration
	var reported string
	// The longer a round takes, the longer the pause after it.
	for pause.For(c.ctx, c.loopEvery+min(4*spent, 5*time.Second)) {
		start := time.Now()
		changed := c.dirty.Swap(false)
		if changed || time.Since(declared) > recountEvery {
			declared = start
			c.refused = map[warmers.Key]error{}
			c.declareAll()
			c.reportSoon()
		}
		writes := c.writes()
		version := fmt.Sprint(c.lists.StatusVersion(), writes)
		due := c.reportDue.Swap(false)
		if due || version != reported {
			reported = version
			c.report(writes)
		}
		spent = time.Since(start)
		c.looped.Store(&start)
	}
}

// writes reports whether this is the one replica that writes to the API.
func (c *Controller) writes() bool { return c.Fleet == nil || c.Fleet.First() }

func (c *Controller) declareAll() {
	if c.views.nodes == nil || c.views.nodes.Synced() {
		c.countNodes()
		c.discover()
		c.declareOwnImages()
	}
	for _, prefix := range declaredPrefixes {
		c.declareLists(prefix)
	}
	c.declareAdmitted()
}

// report updates statuses, Events and metrics.
func (c *Controller) report(writes bool) {
	statuses := map[warmers.Key]warmers.Status{}
	for _, status := range c.lists.LastStatuses() {
		statuses[status.Key] = status
	}
	c.chooseSecrets(statuses)
	c.reportOnWorkloads(statuses, writes)
	declarations, synced := c.declarations()
	plan := c.planPrePulls(declarations, synced, statuses)
	c.statusErr = nil
	if writes {
		c.reportOnDeclarations(declarations, statuses, plan)
		c.announceWorkloadPrePulls(plan)
		c.announceOtherMoves(statuses)
	}
	c.assess(statuses, plan)
}
