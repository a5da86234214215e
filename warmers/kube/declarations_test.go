package kube

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
	"github.com/larder/larder/warmers/preflight"
)

func TestWarmListIsWarmedEditedAndDeleted(t *testing.T) {
	c := newCluster(t)
	image := c.up.AddImage("slow", "v1", 100)
	lift := c.up.Inject(registrytest.Fault{Match: registrytest.Match{Path: string(image.Layers[0].Digest)}, Hang: true})
	c.start(Config{})

	c.applyWarmList("base", `images: [up.test/slow:v1]`)
	_, ready := c.awaitCondition("base", "Ready", "Warming")
	require.Equal(t, metav1.ConditionFalse, ready.Status)
	lift()
	_, ready = c.awaitCondition("base", "Ready", "Warm")
	require.Equal(t, metav1.ConditionTrue, ready.Status)
	require.Equal(t, "all 1 images are cached", c.api.AwaitEvent("base", "Warm"))

	c.applyWarmList("base", `images: [up.test/slow:v1, up.test/app:v1]`)
	status, _ := c.awaitCondition("base", "Ready", "Warm")
	status.Conditions = nil
	require.Equal(t, warmListStatus{ObservedGeneration: 2, Images: 2, Warm: 2}, status)
	c.up.Stop()
	c.rig.Pull("slow", "v1", image)

	c.api.Delete("warmlists", team, "base")
	c.awaitWarm()
	rig.Eventually(t, "the pins are released", func() bool { return c.rig.Store.Usage().Pinned == 0 })
}

func TestBrokenImageShowsInStatusAndEvents(t *testing.T) {
	c := newCluster(t)
	c.applyWarmList("base", `images: [up.test/app:v1, up.test/app:typo, elsewhere.test/app:v1]`)
	c.start(Config{})

	status, _ := c.awaitCondition("base", "Ready", "Failed")
	require.Equal(t, []int{3, 1, 1}, []int{status.Images, status.Warm, status.Broken})
	verdicts := map[string]preflight.Verdict{}
	for _, p := range status.Problems {
		verdicts[p.Reference] = p.Verdict
	}
	require.Equal(t, map[string]preflight.Verdict{
		"up.test/app:typo":      preflight.ManifestUnknown,
		"elsewhere.test/app:v1": preflight.NotMirrored,
	}, verdicts)
	require.Contains(t, c.api.AwaitEvent("base", "ImageBroken"), "up.test/app:typo: manifest-unknown")
	require.Contains(t, c.api.AwaitEvent("base", "ImageNotHeld"), "elsewhere.test/app:v1: not-mirrored")
}

func TestInvalidEditKeepsTheLastGoodList(t *testing.T) {
	c := newCluster(t)
	c.applyWarmList("base", `images: [up.test/app:v1]`)
	c.start(Config{})
	c.awaitCondition("base", "Ready", "Warm")

	c.applyWarmList("base", `images: [up.test/app:v2], refresh: 5s`)
	_, ready := c.awaitCondition("base", "Ready", "Invalid")
	require.Equal(t, "refresh must be at least 1m, not 5s", ready.Message)
	require.Contains(t, c.api.AwaitEvent("base", "Invalid"), "any earlier version of the list stays in force")
	c.start(Config{})
	c.applyWarmList("other", `images: [up.test/app:v3]`)
	c.awaitCondition("other", "Ready", "Warm")
	c.requireListed("up.test/app:v1", "up.test/app:v3")

	c.applyWarmList("base", `images: [up.test/app:v2], refresh: 5m`)
	c.awaitCondition("base", "Ready", "Warm")
	c.requireListed("up.test/app:v2", "up.test/app:v3")
}

func TestViewThatHasNotSyncedReleasesNothing(t *testing.T) {
	for name, fault := range map[string]k8stest.Fault{"hung": k8stest.Hang, "forbidden": k8stest.Forbidden} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.applyWarmList("base", `images: [up.test/app:v1]`)
			c.start(Config{})
			c.awaitCondition("base", "Ready", "Warm")
			pinned := c.rig.Store.Usage().Pinned
			require.Positive(t, pinned)

			lift := c.api.Break("warmlists", fault)
			c.start(Config{ImageCaches: true})
			c.api.Delete("warmlists", team, "base")
			// The ImageCache's Event shows that the loop has run.
			c.applyImageCache("cache", `{images: [up.test/app:v2]}`)
			c.api.AwaitEvent("cache", "Warm")
			c.requireListed("up.test/app:v1", "up.test/app:v2")
			require.Greater(t, c.rig.Store.Usage().Pinned, pinned)
			if fault == k8stest.Forbidden {
				c.awaitWarning("warmlists.larder.dev cannot be watched")
			}

			lift()
			c.awaitWarm("up.test/app:v2")
			require.Empty(t, c.controller.Warnings())
		})
	}
}

func TestKindThatTheClusterLacksHasNoLists(t *testing.T) {
	c := newCluster(t)
	c.applyImageCache("cache", `{images: [up.test/app:v1]}, {images: [up.test/app:v2]}`)
	c.start(Config{ImageCaches: true})
	c.awaitWarm("up.test/app:v1", "up.test/app:v2")
	_, err := c.warmer.Find(warmers.Key{Namespace: team, Name: "imagecache:cache"})
	require.NoError(t, err)

	c.api.Break("imagecaches", k8stest.Absent)
	c.start(Config{ImageCaches: true})
	c.awaitWarm()
	require.Empty(t, c.controller.Warnings())
}

func TestLabelledConfigMapInTheOwnNamespaceIsAList(t *testing.T) {
	c := newCluster(t)
	apply := func(namespace, name, warm, images string) {
		c.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, data: {images.txt: %q}, metadata: {
			namespace: %s, name: %s, labels: {larder.dev/warm: %q}, annotations: {larder.dev/refresh: 5m}}}`,
			images, namespace, name, warm))
	}
	apply(team, "foreign", "true", "up.test/app:v3")
	apply(k8stest.Namespace, "unlabelled", "false", "up.test/app:v3")
	apply(k8stest.Namespace, "base", "true", "up.test/app:v1")
	c.start(Config{Namespaced: true})

	c.api.AwaitEvent("base", "Warm")
	c.requireListed("up.test/app:v1")
	list := c.warmer.Statuses()[0]
	require.Equal(t, "configmap:base", list.Name)
	refresh, err := time.ParseDuration(list.Refresh)
	require.NoError(t, err)
	require.Equal(t, 5*time.Minute, refresh)
	require.Zero(t, c.api.Count(http.MethodGet, "nodes")+c.api.Count(http.MethodGet, "warmlists"))

	apply(k8stest.Namespace, "base", "true", "# none")
	require.Contains(t, c.api.AwaitEvent("base", "Invalid"), "it has no images")
	c.requireListed("up.test/app:v1")

	// An edit of a ConfigMap does not change its generation.
	apply(k8stest.Namespace, "base", "true", "up.test/app:v1\nup.test/app:v2")
	rig.Eventually(t, "the edit is announced", func() bool { return len(c.api.Events("base", "Warm")) == 2 })
	require.ElementsMatch(t, []string{"all 1 images are cached", "all 2 images are cached"}, c.api.Events("base", "Warm"))

	apply(k8stest.Namespace, "base", "false", "up.test/app:v1")
	c.awaitWarm()
}

func TestPrivateImageIsWarmedOnlyWithAPullSecret(t *testing.T) {
	c := newCluster(t)
	c.applyPullSecret("login")
	c.applyWarmList("base", `images: [up.test/secret:v1], imagePullSecrets: [{name: missing}]`)
	c.start(Config{})
	status, _ := c.awaitCondition("base", "Ready", "Failed")
	require.Equal(t, preflight.Denied, status.Problems[0].Verdict)

	c.applyWarmList("base", `images: [up.test/secret:v1], imagePullSecrets: [{name: login}]`)
	c.awaitCondition("base", "Ready", "Warm")
	require.True(t, c.warmer.Statuses()[0].Images[0].Private)
}

func TestNodesAddTheirPlatforms(t *testing.T) {
	c := newCluster(t)
	c.applyWarmList("base", `images: [up.test/app:v1]`)
	c.start(Config{})
	c.awaitCondition("base", "Ready", "Warm")

	c.applyNode("arm", "arm64", "")
	require.Contains(t, c.api.AwaitEvent("base", "ImageBroken"), "no image for linux/arm64")
}

type comparisonCounter struct {
	listKeeper
	count int
}

func (c *comparisonCounter) HasSpec(key warmers.Key, revision int64, spec warmers.Spec) bool {
	c.count++
	return c.listKeeper.HasSpec(key, revision, spec)
}

func TestSpecIsComparedAgainOnlyAfterAChange(t *testing.T) {
	c := newCluster(t)
	c.applyWarmList("base", `images: [up.test/app:v1]`)
	c.start(Config{})
	c.awaitCondition("base", "Ready", "Warm")
	current := func() declaration { return c.controller.views.declared[""].Items()[0] }
	before := current()
	c.applyWarmList("base", `images: [up.test/app:v2]`)
	c.awaitCondition("base", "Ready", "Warm")
	c.controller.Close()

	counter := &comparisonCounter{listKeeper: c.warmer}
	c.controller.lists = counter
	revision := c.warmer.Statuses()[0].Revision
	require.True(t, c.controller.listMatches(current(), revision))
	require.Zero(t, counter.count)
	require.False(t, c.controller.listMatches(before, revision))
	require.False(t, c.controller.listMatches(current(), revision+1))
}

func TestWrongSettingsAreRefusedByName(t *testing.T) {
	for flag, config := range map[string]Config{
		"--discover-namespaces": {NamespaceSelector: "a in"},
		"--discover-selector":   {WorkloadSelector: "a in"},
		"--discover-kind":       {CustomKinds: []string{"x.test/v1/Bundle"}},
		"--discover-refresh":    {Refresh: time.Millisecond},
	} {
		_, err := New(config)
		require.ErrorContains(t, err, flag)
	}
}
