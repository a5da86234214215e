package kube

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

func annotated(name, value, podSpec string) string {
	return deployment(fmt.Sprintf("%s, annotations: {%s: %q}", name, prePullAnnotation, value), podSpec)
}

func TestAnnotatedWorkloadsNewImageGoesToTheNodesThatCouldRunIt(t *testing.T) {
	c := newCluster(t)
	c.joinWithAgent("cpu", "")
	c.joinWithAgent("gpu", ", pool: gpu")
	const onGPU = "nodeSelector: {pool: gpu}, "
	uid := c.api.Apply(annotated("web", "true", onGPU+pod("up.test/app:v1")))
	c.api.Apply(deployment("plain", pod("up.test/app:v3")))
	c.api.Apply(annotated("opted-out", "false", pod("up.test/app:v3")))
	c.startPrePulling(Config{Discover: true})
	first := c.awaitJobs(1)[0]
	require.Equal(t, []string{"gpu"}, c.awaitTurns(first, 1))

	c.api.Apply(owned("apps/v1", "ReplicaSet", "web-1", "Deployment", uid,
		"status: {replicas: 1}, spec: {replicas: 1, template: {spec: {"+pod("up.test/app:v1")+"}}}"))
	c.api.Apply(annotated("web", "true", onGPU+pod("up.test/app:v2")))
	c.awaitTurns(first, 0)
	next := c.awaitJobs(1)[0]
	require.Len(t, next.Images, 1)
	require.Equal(t, "up.test/app:v2", next.Images[0].Reference)
	require.Equal(t, []string{"gpu"}, c.awaitTurns(next, 1))

	c.report("gpu", next, k8s.Outcome{Selected: true})
	require.Equal(t, "1 of 1 nodes have the images", c.api.AwaitEvent("web", "PrePulled"))
	rig.Eventually(t, "the coverage report has the progress", func() bool {
		return slices.ContainsFunc(c.controller.Coverage().Workloads, func(w coverage.Workload) bool {
			return w.Name == "web" && w.PrePull != nil && w.PrePull.State == prepull.Done
		})
	})
	require.EqualValues(t, 1, c.metrics.Gauge("larder_prepull_nodes")["Deployment web team done"])
}

func TestWorkloadHearsWhyItIsNotPrePulled(t *testing.T) {
	c := newCluster(t)
	c.joinWithAgent("one", "")
	c.applyNamespace("other", "")
	c.api.Apply(annotated("mistyped", "yes", pod("up.test/app:v1")))
	c.api.Apply(annotated("unmirrored", "true", pod("else.test/app:v1", "up.test/app:v2")))
	c.api.Apply(annotated("typo", "true", pod("up.test/app:typo")))
	c.api.Apply(annotated("nowhere", "true", "nodeSelector: {pool: none}, "+pod("up.test/app:v1")))
	c.api.Apply(fmt.Sprintf(`{apiVersion: batch/v1, kind: CronJob, metadata: {namespace: other, name: stranger},
		spec: {jobTemplate: {spec: {template: {metadata: {annotations: {%s: "true"}}, spec: {%s}}}}}}`,
		prePullAnnotation, pod("up.test/app:v1")))
	c.startPrePulling(Config{Discover: true})
	for name, cause := range map[string]string{
		"mistyped":   `must be "true" or "false", not "yes"`,
		"unmirrored": "else.test/app:v1: not-mirrored",
		"typo":       "manifest-unknown",
		"nowhere":    "no node",
		"stranger":   "nodeAgent.prePull.namespaces",
	} {
		require.Contains(t, c.api.AwaitEvent(name, "NotPrePulled"), cause)
	}
}
