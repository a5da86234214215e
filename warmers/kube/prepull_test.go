package kube

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
	"github.com/larder/larder/warmers/preflight"
)

func (c *cluster) startPrePulling(config Config) {
	c.stop()
	c.api.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: larder, name: jobs}}`)
	config.PrePull = "jobs"
	config.PrePullNamespaces = []string{team}
	c.start(config)
}

// awaitJobs returns the published jobs, in the order of their first images.
func (c *cluster) awaitJobs(count int) (jobs []k8s.Job) {
	c.t.Helper()
	rig.Eventually(c.t, fmt.Sprintf("there are %d jobs", count), func() bool {
		jobs = nil
		for _, configMap := range k8stest.List[corev1.ConfigMap](c.api, "configmaps") {
			var job k8s.Job
			if json.Unmarshal([]byte(configMap.Data[k8s.JobKey]), &job) == nil {
				jobs = append(jobs, job)
			}
		}
		return len(jobs) == count
	})
	slices.SortFunc(jobs, func(a, b k8s.Job) int { return strings.Compare(a.Images[0].Reference, b.Images[0].Reference) })
	return jobs
}

// joinWithAgent adds a node whose agent has reported. labels are further ones, each with a comma before it.
func (c *cluster) joinWithAgent(node, labels string) {
	c.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Node,
		metadata: {name: %s, labels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64 %s}}}`, node, labels))
	c.applyLease(node, fmt.Sprintf(`{"node": %q, "takesTurns": true}`, node))
}

func (c *cluster) applyLease(node, report string) {
	c.api.Apply(fmt.Sprintf(`{apiVersion: coordination.k8s.io/v1, kind: Lease,
		metadata: {namespace: larder, name: %s, labels: {%s: jobs}, annotations: {%s: %q}}}`,
		node, k8s.PrePullLabel, k8s.ReportKey, report))
}

// report answers as a node's agent does.
func (c *cluster) report(node string, job k8s.Job, outcome k8s.Outcome) {
	report := k8s.PrePullReport{Node: node, TakesTurns: true, Jobs: map[string]k8s.Outcome{job.ID: outcome}}
	edit := k8s.SetAnnotation(k8s.ReportKey, report)
	require.NoError(c.t, c.controller.client.Patch(c.t.Context(), k8s.Leases, k8stest.Namespace, node, edit))
}

// awaitTurns waits until so many nodes have their turn at a job, and returns them in order.
func (c *cluster) awaitTurns(job k8s.Job, count int) (nodes []string) {
	c.t.Helper()
	rig.Eventually(c.t, fmt.Sprintf("%d nodes have their turn", count), func() bool {
		nodes = nil
		for _, lease := range k8stest.List[metav1.PartialObjectMetadata](c.api, "leases") {
			if strings.Contains(lease.Annotations[k8s.TurnsKey], job.ID) {
				nodes = append(nodes, lease.Name)
			}
		}
		return len(nodes) == count
	})
	slices.Sort(nodes)
	return nodes
}

func TestPrePullFollowsTheAgentsReports(t *testing.T) {
	c := newCluster(t)
	image := c.up.AddImage("app", "v4", 100)
	c.applyNode("one", "amd64", "")
	c.applyNode("tainted", "amd64", "taints: [{key: gpu, effect: NoSchedule}]")
	c.applyWarmList("base", `images: [up.test/app:v4], prePull: true, nodeSelector: {kubernetes.io/os: linux}`)
	c.startPrePulling(Config{})

	job := c.awaitJobs(1)[0]
	require.Equal(t, []k8s.JobImage{{Reference: "up.test/app:v4", Digest: string(image.Digest)}}, job.Images)
	require.Equal(t, map[string]string{corev1.LabelOSStable: "linux"}, job.NodeSelector)
	_, condition := c.awaitCondition("base", "PrePulled", "NoAgent")
	require.Equal(t, "0 of 1 nodes have the images, 1 waiting; no agent has reported from one", condition.Message)

	c.applyLease("one", `{"node": "one", "takesTurns": true, "tainted": true}`)
	c.awaitCondition("base", "PrePulled", "NoNodes")

	c.joinWithAgent("one", "")
	c.awaitTurns(job, 1)
	c.report("one", job, k8s.Outcome{Selected: true, Pending: 1})
	rig.Eventually(t, "the node is pulling", func() bool {
		status, _ := c.awaitCondition("base", "PrePulled", "Pulling")
		return status.PrePull.Pulling == 1
	})

	c.report("one", job, k8s.Outcome{Selected: true, Failures: map[string]string{"up.test/app:v4": "disk full"}})
	c.awaitCondition("base", "PrePulled", "NodeFailed")
	require.Equal(t, "up.test/app:v4 on one: disk full", c.api.AwaitEvent("base", "PrePullFailed"))

	c.report("one", job, k8s.Outcome{Selected: true})
	status, condition := c.awaitCondition("base", "PrePulled", "Done")
	require.Equal(t, metav1.ConditionTrue, condition.Status)
	require.Contains(t, condition.Message, "1 of 1 nodes have the images; 1 left out for a taint")
	require.Equal(t, &prepull.Progress{Nodes: 1, Done: 1}, status.PrePull)

	c.applyWarmList("base", `images: [up.test/app:v4]`)
	status, _ = c.awaitCondition("base", "Ready", "Warm")
	require.Len(t, status.Conditions, 1)
	c.awaitJobs(0)
	c.awaitTurns(job, 0)
}

func TestRestartWritesNothingToNodesThatAreDone(t *testing.T) {
	c := newCluster(t)
	for _, node := range []string{"a", "b", "c"} {
		c.joinWithAgent(node, "")
	}
	c.applyWarmList("base", `images: [up.test/app:v1], prePull: true`)
	c.startPrePulling(Config{})
	job := c.awaitJobs(1)[0]
	rig.Eventually(t, "the first nodes have their turn", func() bool { return c.api.Count("PATCH", "leases") >= 2 })
	for _, node := range []string{"a", "b", "c"} {
		c.report(node, job, k8s.Outcome{Selected: true})
	}
	c.awaitCondition("base", "PrePulled", "Done")
	writes := func() []int {
		return []int{c.api.Count("PATCH", "configmaps"), c.api.Count("DELETE", "configmaps"), c.api.Count("PATCH", "leases")}
	}
	c.stop()
	before := writes()

	c.start(Config{PrePull: "jobs", PrePullNamespaces: []string{team}})
	c.joinWithAgent("d", "")
	rig.Eventually(t, "the new node has its turn", func() bool {
		lease := k8stest.Get[metav1.PartialObjectMetadata](c.api, "leases", k8stest.Namespace, "d")
		return strings.Contains(lease.Annotations[k8s.TurnsKey], job.ID)
	})
	before[2]++
	require.Equal(t, before, writes())
}

func TestTaintedNodeCountsOnceItsAgentIsOnTheWay(t *testing.T) {
	c := newCluster(t)
	c.applyNode("gpu", "amd64", "taints: [{key: gpu, effect: NoSchedule}]")
	c.applyOwn("DaemonSet", "larder-agent", "", "tolerations: [{key: gpu, operator: Exists}], "+pod("up.test/app:v3"))
	c.applyWarmList("base", `images: [up.test/app:v1], prePull: true`)
	c.startPrePulling(Config{Install: install})
	_, condition := c.awaitCondition("base", "PrePulled", "NoAgent")
	require.Contains(t, condition.Message, "no agent has reported from gpu")
}

func TestMoreImagesThanOneConfigMapHoldsArePrePulled(t *testing.T) {
	repo, digest := strings.Repeat("long", 60), oci.DigestOf(nil)
	var images []warmers.ImageStatus
	for i := range 6000 {
		reference := fmt.Sprintf("up.test/%s:%0128d@%s", repo, i, digest)
		result := preflight.Result{Reference: reference}
		images = append(images, warmers.ImageStatus{Result: result, State: warmers.Warm, HeldDigest: digest})
	}
	request := new(prePullRequest)
	new(Controller).addJobs(request, jobTemplate{}, images)
	total := 0
	for _, job := range request.jobs {
		content, err := json.Marshal(job.Job)
		require.NoError(t, err)
		require.Less(t, len(content), 1<<19)
		total += len(job.Images)
	}
	require.Equal(t, len(images), total)
}

func TestAgentsOfTheFirstReleaseGetTheirJobsInOneConfigMap(t *testing.T) {
	c := newCluster(t)
	c.applyNode("old", "amd64", "")
	c.applyLease("old", `{"node":"old","jobs":{}}`)
	c.applyWarmList("base", `images: [up.test/app:v1], prePull: true`)
	c.startPrePulling(Config{})
	job := c.awaitJobs(1)[0]
	data := func() map[string]string {
		return k8stest.Get[corev1.ConfigMap](c.api, "configmaps", k8stest.Namespace, "jobs").Data
	}
	rig.Eventually(t, "the job is there", func() bool { return strings.Contains(data()["jobs.json"], job.ID) })
	c.applyLease("old", fmt.Sprintf(`{"node":"old","jobs":{%q:{"selected":true}}}`, job.ID))
	c.awaitCondition("base", "PrePulled", "Done")
	require.Zero(t, c.api.Count("PATCH", "leases"))

	c.joinWithAgent("old", "")
	c.awaitTurns(job, 1)
	rig.Eventually(t, "the jobs are gone from there", func() bool { return data()["jobs.json"] == "" })
}

func TestListOfTheAPIIsPrePulled(t *testing.T) {
	c := newCluster(t)
	c.joinWithAgent("cpu", "")
	c.joinWithAgent("gpu", ", pool: gpu")
	c.startPrePulling(Config{})
	key, _ := warmers.APIKey("model")
	put := func(reference string) *warmers.PrePullStatus {
		spec := warmers.Spec{Images: listOf([]string{reference}), PrePull: true}
		spec.NodeSelector = map[string]string{"pool": "gpu"}
		_, _, err := c.warmer.Put(key, spec, nil)
		require.NoError(t, err)
		list, err := c.warmer.Status(t.Context(), key, time.Minute)
		require.NoError(t, err)
		return c.controller.PrePullOf(list)
	}
	put("up.test/app:v1")
	job := c.awaitJobs(1)[0]
	require.Equal(t, []string{"gpu"}, c.awaitTurns(job, 1))
	c.report("gpu", job, k8s.Outcome{Selected: true})
	rig.Eventually(t, "the list is done", func() bool { return put("up.test/app:v1").State == prepull.Done })

	require.Equal(t, prepull.Progress{Nodes: 1, Waiting: 1}, put("up.test/app:v2").Progress, "the last image's word is void")
}

func TestInvalidEditKeepsTheJobs(t *testing.T) {
	c := newCluster(t)
	c.applyWarmList("base", `images: [up.test/app:v1], prePull: true`)
	c.startPrePulling(Config{ImageCaches: true})
	before := c.awaitJobs(1)[0]

	c.applyWarmList("base", `images: [up.test/app:v2], prePull: true, refresh: 1s`)
	c.awaitCondition("base", "PrePulled", "Waiting")
	c.applyImageCache("cache", `{images: [up.test/app:v2], nodeSelector: {pool: a}}, {images: [up.test/app:v3]}`)
	jobs := c.awaitJobs(3)
	require.Equal(t, before, jobs[0])
	for i, want := range []string{"up.test/app:v2", "up.test/app:v3"} {
		require.Len(t, jobs[i+1].Images, 1)
		require.Equal(t, want, jobs[i+1].Images[0].Reference)
	}
}

func TestPrePullNeedsTheAdministratorsLeave(t *testing.T) {
	c := newCluster(t)
	c.applyPullSecret("login")
	c.applyWarmList("base", `images: [up.test/secret:v1], imagePullSecrets: [{name: login}], prePull: true`)

	c.start(Config{})
	c.awaitCondition("base", "PrePulled", "NoAgent")

	c.start(Config{PrePull: "jobs", PrePullNamespaces: []string{"another"}})
	c.awaitCondition("base", "PrePulled", "NotAllowed")

	c.startPrePulling(Config{})
	_, condition := c.awaitCondition("base", "PrePulled", "ImageWithheld")
	require.Contains(t, condition.Message, "up.test/secret:v1 is private")
	c.awaitJobs(0)

	c.startPrePulling(Config{PrePullPrivate: true})
	job := c.awaitJobs(1)[0]
	require.Equal(t, []string{"login"}, job.PullSecrets)
	require.True(t, job.Images[0].Private)
}
