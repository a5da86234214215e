package kube

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/upstream"
)

func TestWebhookEnforcesARuleEvenForACachedImage(t *testing.T) {
	c := newCluster(t)
	c.rig.Pull("banned", "v1", c.up.AddImage("banned", "v1", 100))
	c.rig.Reconfigure(func(config *upstream.Config) { config.Upstreams[0].Deny = []string{"ban*"} })
	c.start(Config{Discover: true})
	hook := c.controller.Webhook()
	const rule = `by the rule "deny: ban*" of upstream ` + rig.Host
	banned := deployment("web", pod("up.test/banned:v1"))

	denial := c.ask(hook, review{path: "/enforce", object: banned})
	require.False(t, denial.Allowed)
	require.Contains(t, denial.Result.Message, rule)

	warning := c.ask(hook, review{path: "/warn", object: banned})
	require.True(t, warning.Allowed)
	require.Contains(t, warning.Warnings[0], rule)

	require.True(t, c.ask(hook, review{path: "/enforce", object: deployment("web", pod("up.test/app:v1"))}).Allowed)

	c.api.Apply(banned)
	require.Contains(t, c.awaitRisk("web", coverage.RefusedByRule).Risks[0].Detail, rule)
}
