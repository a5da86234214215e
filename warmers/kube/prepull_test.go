package kube

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
)

func (c *cluster) startPrePulling(config Config) {
	c.stop()
	c.api.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: larder, name: jobs}}`)
	config.PrePull = "jobs"
	config.PrePullNamespaces = []string{team}
	c.start(config)
}

func (c *cluster) awaitJobs(count int) (jobs []k8s.Job) {
	c.t.Helper()
	rig.Eventually(c.t, fmt.Sprintf("there are %d jobs", count), func() bool {
		content := k8stest.Get[corev1.ConfigMap](c.api, "configmaps", k8stest.Namespace, "jobs").Data[k8s.JobsKey]
		jobs = nil
		return json.Unmarshal([]byte(content), &jobs) == nil && len(jobs) == count
	})
	return jobs
}

// report answers as a node's agent does.
func (c *cluster) report(node string, job k8s.Job, outcome k8s.Outcome) {
	content, err := json.Marshal(k8s.PrePullReport{Node: node, Jobs: map[string]k8s.Outcome{job.ID: outcome}})
	require.NoError(c.t, err)
	c.api.Apply(fmt.Sprintf(`{apiVersion: coordination.k8s.io/v1, kind: Lease,
		metadata: {namespace: larder, name: %s, labels: {%s: jobs}, annotations: {%s: %q}}}`,
		node, k8s.PrePullLabel, k8s.ReportKey, content))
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
	require.Equal(t, "0 of 1 nodes have the images; no agent has reported from one", condition.Message)

	c.report("one", job, k8s.Outcome{})
	c.awaitCondition("base", "PrePulled", "NoNodes")

	c.report("one", job, k8s.Outcome{Selected: true, Pending: 1})
	c.awaitCondition("base", "PrePulled", "Pulling")

	c.report("one", job, k8s.Outcome{Selected: true, Failures: map[string]string{"up.test/app:v4": "disk full"}})
	c.awaitCondition("base", "PrePulled", "NodeFailed")
	require.Equal(t, "up.test/app:v4 on one: disk full", c.api.AwaitEvent("base", "PrePullFailed"))

	c.report("one", job, k8s.Outcome{Selected: true})
	status, condition := c.awaitCondition("base", "PrePulled", "Done")
	require.Equal(t, metav1.ConditionTrue, condition.Status)
	require.Equal(t, &prePullStatus{Nodes: 1, Done: 1}, status.PrePull)

	c.applyWarmList("base", `images: [up.test/app:v4]`)
	status, _ = c.awaitCondition("base", "Ready", "Warm")
	require.Len(t, status.Conditions, 1)
	c.awaitJobs(0)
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
	require.Empty(t, c.awaitJobs(1)[0].Images)

	c.startPrePulling(Config{PrePullPrivate: true})
	job := c.awaitJobs(1)[0]
	require.Equal(t, []string{"login"}, job.PullSecrets)
	require.True(t, job.Images[0].Private)
}
