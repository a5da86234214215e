package kube

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/access"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
	"github.com/larder/larder/warmers/preflight"
)

// team is the namespace of the tests' objects.
const team = "team"

// cluster is a fake API server, and a real mirror and warmer for a controller to work with.
type cluster struct {
	t          *testing.T
	api        *k8stest.Server
	rig        *rig.Rig
	up         *registrytest.Upstream
	metrics    k8stest.Metrics
	warmer     *warmers.Warmer
	controller *Controller
	stop       func()
	// budget and servesPrivate are the warmer's, from its next start.
	budget        int64
	servesPrivate bool
	verifier      preflight.Verifier
}

// newCluster has the images app:v1 to app:v3 and the private secret:v1. It also makes the test parallel.
func newCluster(t *testing.T, delays ...moves.Rule) *cluster {
	t.Parallel()
	r := rig.New(t, rig.Options{Upstream: registrytest.Options{Auth: registrytest.Bearer}, TagDelays: delays})
	for _, tag := range []string{"v1", "v2", "v3"} {
		r.Up.AddImage("app", tag, 100)
	}
	r.Up.AddImage("secret", "v1", 100)
	r.Up.SetAccount("robot", "pw", "secret")

	c := &cluster{t: t, api: k8stest.New(t), rig: r, up: r.Up, stop: func() {}, budget: 1 << 20, servesPrivate: true}
	c.applyNamespace(team, "")
	t.Cleanup(func() { c.stop() })
	return c
}

// start runs a warmer and a controller, in place of any earlier ones.
func (c *cluster) start(config Config) {
	c.prepare(config)
	c.controller.Start(c.warmer)
}

// prepare is start without starting the controller.
func (c *cluster) prepare(config Config) {
	c.stop()
	c.metrics = k8stest.NewMetrics(c.t)
	config.Kubeconfig = c.api.Kubeconfig
	config.Refresh = time.Hour
	config.Log = c.rig.Log
	config.Meter = c.metrics.Meter
	controller, err := New(config)
	require.NoError(c.t, err)
	controller.loopEvery = 10 * time.Millisecond
	controller.rereadEvery = 50 * time.Millisecond
	controller.upkeepEvery = 50 * time.Millisecond

	grants, err := access.NewGrants(access.Config{Upstreams: c.rig.Upstreams, Store: c.rig.Store, TTL: time.Hour})
	require.NoError(c.t, err)
	var served *access.Grants
	if c.servesPrivate {
		served = grants
	}
	warmer, err := warmers.New(warmers.Config{
		Mirror:    c.rig.Mirror,
		Store:     c.rig.Store,
		Upstreams: c.rig.Upstreams,
		Grants:    served,
		Verifier:  c.verifier,
		Moves:     c.rig.Moves,
		Platforms: []oci.Platform{{OS: "linux", Architecture: "amd64"}},
		Budget:    c.budget,
		Lapse:     time.Hour,
		Secrets:   controller.Keyring,
		Log:       c.rig.Log,
		Meter:     c.metrics.Meter,
	})
	require.NoError(c.t, err)

	c.controller = controller
	c.warmer = warmer
	c.stop = sync.OnceFunc(func() {
		controller.Close()
		warmer.Close()
		grants.Close()
	})
}

// object is a document in the team's namespace. The rest is YAML fields in flow style.
func object(apiVersion, kind, name, rest string) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {namespace: %s, name: %s}, %s}`,
		apiVersion, kind, team, name, rest)
}

// pod is the fields of a pod's spec, whose containers are named c0, c1 and so on.
func pod(images ...string) string {
	var containers []string
	for i, image := range images {
		containers = append(containers, fmt.Sprintf(`{name: c%d, image: %q}`, i, image))
	}
	return "containers: [" + strings.Join(containers, ", ") + "]"
}

func deployment(name, podSpec string) string {
	return object("apps/v1", "Deployment", name, "spec: {template: {spec: {"+podSpec+"}}}")
}

// owned is a document of an object that a built-in workload has made.
func owned(apiVersion, kind, name, ownerKind string, owner types.UID, rest string) string {
	ownerVersion := "apps/v1"
	if strings.HasSuffix(ownerKind, "Job") {
		ownerVersion = "batch/v1"
	}
	reference := fmt.Sprintf(", ownerReferences: [{apiVersion: %s, kind: %s, name: owner, uid: %s, controller: true}]",
		ownerVersion, ownerKind, owner)
	return object(apiVersion, kind, name+reference, rest)
}

func ownedPod(name, ownerKind string, owner types.UID, podSpec string) string {
	return owned("v1", "Pod", name, ownerKind, owner, "spec: {"+podSpec+"}")
}

func (c *cluster) applyWarmList(name, spec string) types.UID {
	return c.api.Apply(object("larder.dev/v1alpha1", "WarmList", name, "spec: {"+spec+"}"))
}

func (c *cluster) applyImageCache(name, groups string) {
	c.api.Apply(object("kubefledged.io/v1alpha2", "ImageCache", name, "spec: {cacheSpec: ["+groups+"]}"))
}

func (c *cluster) applyNamespace(name, labels string) {
	c.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s}}}`, name, labels))
}

func (c *cluster) applyNode(name, architecture, spec string) {
	c.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Node, spec: {%s},
		metadata: {name: %s, labels: {kubernetes.io/os: linux, kubernetes.io/arch: %s}}}`, spec, name, architecture))
}

func (c *cluster) applyPullSecret(name string) {
	c.api.Apply(k8stest.PullSecret(team, name, rig.Host, "robot", "pw"))
}

func (c *cluster) applyMalformedSecret(name string) {
	const config = `{"auths": {"other.test": {"auth": "!"}}}`
	c.api.Apply(k8stest.Secret(team, name, "kubernetes.io/dockerconfigjson", ".dockerconfigjson", config))
}

type storedWarmList struct {
	Metadata metav1.ObjectMeta
	Status   warmListStatus
}

// awaitCondition waits until a WarmList's current generation has a condition with a reason.
func (c *cluster) awaitCondition(name, kind, reason string) (status warmListStatus, condition metav1.Condition) {
	c.t.Helper()
	rig.Eventually(c.t, fmt.Sprintf("%s has %s: %s", name, kind, reason), func() bool {
		list := k8stest.Get[storedWarmList](c.api, "warmlists", team, name)
		found := meta.FindStatusCondition(list.Status.Conditions, kind)
		if found == nil {
			return false
		}
		status, condition = list.Status, *found
		return found.Reason == reason && found.ObservedGeneration == list.Metadata.Generation
	})
	return status, condition
}

// images returns the sorted references in a source's lists, and whether all of them are warm.
func (c *cluster) images(source string) (references []string, warm bool) {
	warm = true
	for _, list := range c.warmer.Statuses() {
		if list.Source != source {
			continue
		}
		for _, image := range list.Images {
			references = append(references, image.Reference)
			warm = warm && image.State == warmers.Warm
		}
	}
	slices.Sort(references)
	return references, warm
}

// awaitWarm waits until the cluster's lists have exactly these images, given in order, and all are warm.
func (c *cluster) awaitWarm(want ...string) {
	c.t.Helper()
	rig.Eventually(c.t, fmt.Sprint("the warm images are ", want), func() bool {
		got, warm := c.images(warmers.FromCluster)
		return warm && slices.Equal(got, want)
	})
}

// requireListed requires that the cluster's lists have exactly these images now.
func (c *cluster) requireListed(want ...string) {
	c.t.Helper()
	got, _ := c.images(warmers.FromCluster)
	require.Equal(c.t, want, got)
}

func (c *cluster) awaitWarning(part string) {
	c.t.Helper()
	rig.Eventually(c.t, "the controller warns of "+part, func() bool {
		return strings.Contains(strings.Join(c.controller.Warnings(), "\n"), part)
	})
}
