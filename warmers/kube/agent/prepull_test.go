package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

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

// publish gives the node its turn at exactly these jobs, once its agent has reported.
func (n *testNode) publish(jobs ...k8s.Job) { n.giveTurns(k8s.Turn{}, jobs...) }

func (n *testNode) giveTurns(turn k8s.Turn, jobs ...k8s.Job) {
	turns := k8s.Turns{}
	for _, job := range jobs {
		turns[job.ID] = turn
		n.applyJob(job)
	}
	client, err := k8s.New(n.api.Kubeconfig, n.config.Log)
	require.NoError(n.t, err)
	rig.Eventually(n.t, "the agent has a Lease", func() bool {
		edit := k8s.SetAnnotation(k8s.TurnsKey, turns)
		return client.Patch(n.t.Context(), k8s.Leases, k8stest.Namespace, n.config.Pod, edit) == nil
	})
}

func (n *testNode) applyJob(job k8s.Job) {
	content, err := json.Marshal(job)
	require.NoError(n.t, err)
	n.applyConfigMap(k8s.JobName("jobs", job.ID), fmt.Sprintf("%s: %q", k8s.JobKey, content))
}

func (n *testNode) applyConfigMap(name, data string) {
	n.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: larder, name: %s}, data: {%s}}`,
		name, data))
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

func (n *testNode) report() (report k8s.PrePullReport) {
	_ = json.Unmarshal([]byte(n.lease().Annotations[k8s.ReportKey]), &report) // There is none at first.
	return report
}

// awaitReport leaves the outcomes' times aside.
func (n *testNode) awaitReport(want outcomes) {
	n.t.Helper()
	rig.Eventually(n.t, fmt.Sprintf("the report is %+v", want), func() bool {
		report := n.report()
		for id, outcome := range report.Jobs {
			outcome.Took = 0
			report.Jobs[id] = outcome
		}
		return report.Node == nodeName && reflect.DeepEqual(report.Jobs, want)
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
	n.start()
	rig.Eventually(t, "the agent misses its pod", func() bool {
		return strings.Contains(n.logs.String(), "cannot read its own pod")
	})

	pod := n.applyPod()
	n.applyJob(jobOf("not-yet", "up.test/app:v3"))
	n.publish(here, elsewhere, jobOf("same", "up.test/app:v1"))
	n.awaitReport(outcomes{"here": {Selected: true}, "same": {Selected: true}, "elsewhere": {}})
	require.Equal(t, []string{"up.test/app:v1"}, n.runtime.pulls())
	require.Equal(t, pod, n.lease().OwnerReferences[0].UID)
	require.Equal(t, "jobs", n.lease().Labels[k8s.PrePullLabel])
}

func TestImageIsPulledAgainOnlyIfItIsRemovedOrItsTagMoves(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	job := jobOf("job", "up.test/app:v1")
	n.start()
	n.publish(job)
	rig.Eventually(t, "the image has been looked for twice", func() (done bool) {
		n.runtime.locked(func() { done = n.runtime.lookups >= 2 })
		return done
	})
	require.Len(t, n.runtime.pulls(), 1)

	n.runtime.locked(func() { clear(n.runtime.present) })
	n.awaitPulls(2)

	job.ID = "next"
	job.Images[0].Digest = "second"
	n.publish(job)
	n.awaitPulls(3)
}

func TestFailedPullIsReportedAndRetried(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	n.runtime.failures["up.test/app:v1"] = "disk full"
	n.start()
	n.publish(jobOf("job", "up.test/app:v1"))
	n.awaitReport(outcomes{"job": failed("up.test/app:v1", "disk full")})

	n.runtime.locked(func() { clear(n.runtime.failures) })
	n.awaitReport(outcomes{"job": {Selected: true}})
}

func TestNothingIsPulledPastTheMirror(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	n.mirrorDown.Store(true)
	n.start()
	n.publish(jobOf("job", "up.test/app:v1"))
	const cause = "it was not pulled, since this node does not pull through the mirror (MirrorDown)"
	n.awaitReport(outcomes{"job": failed("up.test/app:v1", cause)})
	require.Equal(t, "MirrorDown", n.report().Blocked)
	require.Empty(t, n.runtime.pulls())

	n.mirrorDown.Store(false)
	n.awaitReport(outcomes{"job": {Selected: true}})
}

func TestNodeWithATaintThatIsNotToleratedIsNotSelected(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	n.applyNode("{key: gpu, effect: NoSchedule}")
	n.start()
	n.publish(jobOf("job", "up.test/app:v1"))
	n.awaitState(proven)
	n.awaitReport(outcomes{"job": {}})
	require.True(t, n.report().Tainted)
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
	n.start()
	n.publish(private("known", "up.test/secret:v1"), private("unknown", "other.test/secret:v1"))
	n.awaitReport(outcomes{
		"known":   {Selected: true},
		"unknown": failed("other.test/secret:v1", "no pull secret of the list is for this image"),
	})
}

func TestPrivateImageIsPulledOnlyIfSpegelFiltersItOut(t *testing.T) {
	n := newPullingNode(t)
	spegel := n.addSpegel()
	n.applyPod()
	n.api.Apply(k8stest.PullSecret("team", "login", "up.test", "robot", "pw"))
	n.runtime.passwords["up.test/secret:v1"] = "pw"
	job := jobOf("job", "up.test/secret:v1")
	job.Images[0].Private = true
	job.PullSecrets = []string{"login"}
	n.start()
	n.publish(job)
	const cause = `it is private, and Spegel would share it: add '^up\.test/secret(:|$)' ` +
		`to spegel.registryFilters in Spegel's chart`
	n.awaitReport(outcomes{"job": failed("up.test/secret:v1", cause)})
	require.Empty(t, n.runtime.pulls())

	spegel.filters.Store(true)
	n.awaitReport(outcomes{"job": {Selected: true}})
}

func TestImageThatIsThereIsNotPulledAndHasNoTime(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	n.runtime.digests["up.test/app:v1"] = "first"
	n.runtime.digests["up.test/app:v2"] = "older"
	n.start()
	n.publish(jobOf("there", "up.test/app:v1"), jobOf("moved", "up.test/app:v2"))
	n.awaitReport(outcomes{"there": {Selected: true}, "moved": {Selected: true}})
	require.Equal(t, []string{"up.test/app:v2"}, n.runtime.pulls())
	require.Zero(t, n.report().Jobs["there"].Took)
	require.Positive(t, n.report().Jobs["moved"].Took)
}

func TestStaleVersionOfATagIsAFailureAndANewerOneIsNot(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	current := n.up.AddImage("app", "v1", 100).Digest
	n.runtime.digests["up.test/app:v1"] = "stale"
	n.start()
	n.publish(jobOf("job", "up.test/app:v1"))
	cause := fmt.Sprintf("the node got another version than the mirror's %s: something else resolves its tags", current)
	n.awaitReport(outcomes{"job": failed("up.test/app:v1", cause)})

	n.runtime.locked(func() { n.runtime.digests["up.test/app:v1"] = string(current) })
	n.awaitReport(outcomes{"job": {Selected: true}})
}

func TestLaterJobDoesNotQueueBehindALongOne(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	n.runtime.duringPull = func(context.Context) { time.Sleep(50 * time.Millisecond) }
	long := k8s.Job{ID: "long"}
	for i := range 2000 { // These would take 50 s, which is longer than the test waits.
		long.Images = append(long.Images, k8s.JobImage{Reference: fmt.Sprint("else.test/app:", i)})
	}
	n.start()
	n.publish(long)
	rig.Eventually(t, "the long job has begun", func() bool { return len(n.runtime.pulls()) > 0 })
	n.publish(long, jobOf("urgent", "up.test/app:v1"))
	n.awaitReport(outcomes{"long": {Selected: true, Pending: 1}, "urgent": {Selected: true}})
}

func TestPullEndsWithItsTurn(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	begun, ended := make(chan struct{}), make(chan struct{})
	n.runtime.duringPull = func(ctx context.Context) {
		close(begun)
		<-ctx.Done()
		close(ended)
	}
	n.start()
	n.awaitState(proven)
	n.publish(jobOf("job", "up.test/app:v1"))
	n.awaitReport(outcomes{"job": {Selected: true, Pending: 1}})
	<-begun

	n.publish()
	n.awaitReport(outcomes{})
	<-ended
}

func TestJobsOfAServerThatGivesNoTurnsArePulledAtOnce(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	// As the first release writes them.
	const jobs = `[{"id":"uid-0a","namespace":"team","images":[{"reference":"up.test/app:v1","digest":"first"}]}]`
	n.applyConfigMap("jobs", fmt.Sprintf("jobs.json: %q", jobs))
	n.start()
	n.awaitReport(outcomes{"uid-0a": {Selected: true}})

	n.applyConfigMap("jobs", fmt.Sprintf(`waves: "true", jobs.json: %q`, jobs))
	n.awaitReport(outcomes{})
}

func TestDeletedLeaseComesBack(t *testing.T) {
	n := newPullingNode(t)
	n.applyPod()
	n.start()
	n.awaitState(proven)
	n.awaitReport(outcomes{})
	n.api.Delete("leases", k8stest.Namespace, n.config.Pod)
	n.awaitReport(outcomes{})
}
