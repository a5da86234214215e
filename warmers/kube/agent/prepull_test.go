package agent

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
)

type outcomes = map[string]k8s.Outcome

func newPullingNode(t *testing.T) *testNode {
	n := newNode(t)
	n.config.PrePull = "jobs"
	n.config.Pod = "agent-1"
	n.config.ConcurrentPulls = 2
	return n
}

func (n *testNode) applyPod() types.UID {
	return n.api.Apply(`{apiVersion: v1, kind: Pod, metadata: {namespace: larder, name: agent-1},
		spec: {tolerations: [{key: tolerated, operator: Exists}]}}`)
}

func (n *testNode) publish(jobs ...k8s.Job) {
	content, err := json.Marshal(jobs)
	require.NoError(n.t, err)
	n.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: larder, name: jobs}, data: {%s: %q}}`,
		k8s.JobsKey, content))
}

func jobOf(id, image string) k8s.Job {
	return k8s.Job{ID: id, Namespace: "team", Images: []k8s.JobImage{{Reference: image, Digest: "first"}}}
}

func failed(image, cause string) k8s.Outcome {
	return k8s.Outcome{Selected: true, Failures: map[string]string{image: cause}}
}

func (n *testNode) lease() metav1.PartialObjectMetadata {
	return k8stest.Get[metav1.PartialObjectMetadata](n.api, "leases", k8stest.Namespace, n.config.Pod)
}

func (n *testNode) awaitReport(want outcomes) {
	n.t.Helper()
	rig.Eventually(n.t, fmt.Sprintf("the report is %+v", want), func() bool {
		var report k8s.PrePullReport
		err := json.Unmarshal([]byte(n.lease().Annotations[k8s.ReportKey]), &report)
		return err == nil && reflect.DeepEqual(report, k8s.PrePullReport{Node: nodeName, Jobs: want})
	})
}

func (n *testNode) awaitPulls(count int) {
	n.t.Helper()
	rig.Eventually(n.t, fmt.Sprintf("there were %d pulls", count), func() bool { return len(n.runtime.pulls()) == count })
}

func TestSelectedJobsArePulledAndReported(t *testing.T) {
	n := newPullingNode(t)
	here := jobOf("here", "up.test/app:v1")
	here.NodeSelector = map[string]string{"pool": "a"}
	elsewhere := jobOf("elsewhere", "up.test/app:v2")
	elsewhere.NodeSelector = map[string]string{"pool": "b"}
	n.publish(here, elsewhere, jobOf("same", "up.test/app:v1"))
	n.start()
	rig.Eventually(t, "the agent misses its pod", func() bool {
		return strings.Contains(n.logs.String(), "cannot read its own pod")
	})

	pod := n.applyPod()
	n.awaitReport(outcomes{"here": {Selected: true}, "same": {Selected: true}, "elsewhere": {}})
	require.Equal(t, []string{"up.test/app:v1"}, n.runtime.pulls())
	require.Equal(t, pod, n.lease().OwnerReferences[0].UID)
	require.Equal(t, "jobs", n.lease().Labels[k8s.PrePullLabel])
}

func TestImageIsPulledAgainOnlyIfItIsRemovedOrItsTagMoves(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	job := jobOf("job", "up.test/app:v1")
	n.publish(job)
	n.start()
	rig.Eventually(t, "the image has been looked for twice", func() (done bool) {
		n.runtime.locked(func() { done = n.runtime.lookups >= 2 })
		return done
	})
	require.Len(t, n.runtime.pulls(), 1)

	n.runtime.locked(func() { clear(n.runtime.present) })
	n.awaitPulls(2)

	job.Images[0].Digest = "second"
	n.publish(job)
	n.awaitPulls(3)
}

func TestFailedPullIsReportedAndRetried(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	n.runtime.failures["up.test/app:v1"] = "disk full"
	n.publish(jobOf("job", "up.test/app:v1"))
	n.start()
	n.awaitReport(outcomes{"job": failed("up.test/app:v1", "disk full")})

	n.runtime.locked(func() { clear(n.runtime.failures) })
	n.awaitReport(outcomes{"job": {Selected: true}})
}

func TestNothingIsPulledPastTheMirror(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	n.mirrorDown.Store(true)
	n.publish(jobOf("job", "up.test/app:v1"))
	n.start()
	const cause = "it was not pulled, since this node does not pull through the mirror (MirrorDown)"
	n.awaitReport(outcomes{"job": failed("up.test/app:v1", cause)})
	require.Empty(t, n.runtime.pulls())

	n.mirrorDown.Store(false)
	n.awaitReport(outcomes{"job": {Selected: true}})
}

func TestNodeWithATaintThatIsNotToleratedIsNotSelected(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	n.applyNode("{key: gpu, effect: NoSchedule}")
	n.publish(jobOf("job", "up.test/app:v1"))
	n.start()
	n.awaitState(proven)
	n.awaitReport(outcomes{"job": {}})
	require.Empty(t, n.runtime.pulls())

	n.applyNode("{key: tolerated, effect: NoSchedule}, {key: gpu, effect: PreferNoSchedule}")
	n.awaitReport(outcomes{"job": {Selected: true}})
}

func TestPrivateImageIsPulledWithTheListsSecrets(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	n.api.Apply(k8stest.PullSecret("team", "old", "up.test", "robot", "expired"))
	n.api.Apply(k8stest.PullSecret("team", "login", "up.test", "robot", "pw"))
	n.runtime.passwords["up.test/secret:v1"] = "pw"
	private := func(id, image string) k8s.Job {
		job := jobOf(id, image)
		job.Images[0].Private = true
		job.PullSecrets = []string{"old", "login"}
		return job
	}
	n.publish(private("known", "up.test/secret:v1"), private("unknown", "other.test/secret:v1"))
	n.start()
	n.awaitReport(outcomes{
		"known":   {Selected: true},
		"unknown": failed("other.test/secret:v1", "no pull secret of the list is for this image"),
	})
}
