package kube

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/warmers/preflight"
)

func TestWarmListShowsWhatItsPatternsMatch(t *testing.T) {
	c := newCluster(t)
	c.start(Config{})
	c.applyWarmList("base", `patterns: [{repository: up.test/app, semver: ">=1", newest: 2}]`)
	status, _ := c.awaitCondition("base", "Ready", "Warm")
	require.Equal(t, 2, status.Warm)
	require.Equal(t, []patternStatus{
		{Pattern: `up.test/app semver=">=1" newest=2`, Tags: []string{"v3", "v2"}, Verdict: preflight.OK},
	}, status.Patterns)

	c.applyWarmList("none", `patterns: [{repository: up.test/app, regex: alpine}]`)
	_, condition := c.awaitCondition("none", "Ready", "Failed")
	require.Contains(t, condition.Message, "none of the repository's tags matches")
	require.Contains(t, c.api.AwaitEvent("none", "PatternEmpty"), `regex="alpine"`)
}

func TestMalformedPatternIsRefusedByTheWebhookOrElseByTheController(t *testing.T) {
	c := newCluster(t)
	c.start(Config{})
	const spec, cause = `patterns: [{repository: up.test/app, semver: soon}]`, `entry 1 of patterns: semver "soon"`
	hook := c.controller.Webhook()
	require.Contains(t, c.send(hook, review{path: "/warmlist", object: "spec: {" + spec + "}"}).Result.Message, cause)
	require.True(t, c.send(hook, review{path: "/warmlist", object: "spec: {patterns: [{repository: a, regex: b}]}"}).Allowed)

	c.applyWarmList("base", spec)
	_, condition := c.awaitCondition("base", "Ready", "Invalid")
	require.Contains(t, condition.Message, cause)
}
