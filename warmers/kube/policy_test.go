package kube

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/internal/signatures"
	"github.com/larder/larder/internal/signtest"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers"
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

func TestMovedTagGivesAnEventToEachListAndWorkload(t *testing.T) {
	c := newCluster(t)
	c.applyOwn("StatefulSet", "larder", "", pod("up.test/app:v3"))
	c.applyWarmList("base", "images: [up.test/app:v1]")
	c.api.Apply(deployment("web", pod("up.test/app:v1")))
	c.start(Config{Discover: true, Install: "larder"})
	key, err := warmers.APIKey("ci")
	require.NoError(t, err)
	_, _, err = c.warmer.Put(key, warmers.Spec{Images: listOf([]string{"up.test/app:v1"})}, nil)
	require.NoError(t, err)
	c.awaitCondition("base", "Ready", "Warm")

	moved := c.up.AddImage("app", "v1", 100)
	c.rig.Pull("app", "v1", moved)
	for _, object := range []string{"base", "web", "larder"} {
		event := c.api.AwaitEvent(object, "TagMoved")
		require.Regexp(t, "up.test/app:v1: the tag moved from .* to "+string(moved.Digest), event)
	}
}

func TestWebhookDeniesAnImageThatIsNotSignedEvenIfItIsCached(t *testing.T) {
	c := newCluster(t)
	trusted := signtest.New(t)
	policy := new(signatures.Policy)
	require.NoError(t, policy.Add(signatures.Rule{Repositories: []string{"up.test/team/*"}, Key: trusted.PublicKey()}))
	c.verifier = policy
	signed := c.up.AddImage("team/app", "signed", 100)
	signtest.Attach(t, c.up, "team/app", signed.Manifest, trusted.Bundle(signed.Digest, signtest.Signature))
	c.rig.Pull("team/app", "cached", c.up.AddImage("team/app", "cached", 100))
	c.up.AddPlatformImage("team/app", "arm", "linux/arm64", 100)
	c.start(Config{Discover: true})
	hook := c.controller.Webhook()

	for _, image := range []string{"up.test/team/app:signed", "up.test/app:v1"} {
		response := c.ask(hook, review{path: "/enforce", object: deployment("web", pod(image))})
		require.True(t, response.Allowed)
		require.Empty(t, response.Warnings)
	}
	for _, image := range []string{"up.test/team/app:cached", "up.test/team/app:arm"} {
		for _, dryRun := range []bool{false, true} {
			response := c.ask(hook, review{path: "/enforce", object: deployment("web", pod(image)), dryRun: dryRun})
			require.False(t, response.Allowed, image)
			require.Contains(t, response.Result.Message, "signature-invalid")
		}
		require.True(t, c.ask(hook, review{path: "/warn", object: deployment("web", pod(image))}).Allowed)
	}

	c.api.Apply(deployment("web", pod("up.test/team/app:cached")))
	c.awaitRisk("web", coverage.SignatureInvalid)
}

// requireSignatures makes the cluster want every image to be signed by the signer that it returns.
func (c *cluster) requireSignatures() signtest.Signer {
	trusted := signtest.New(c.t)
	policy := new(signatures.Policy)
	require.NoError(c.t, policy.Add(signatures.Rule{Repositories: []string{"*"}, Key: trusted.PublicKey()}))
	c.verifier = policy
	return trusted
}

func TestNoOtherNameOfAnImageEscapesItsSignature(t *testing.T) {
	c := newCluster(t)
	c.requireSignatures()
	c.start(Config{ExternalHost: "mirror.test"})
	hook := c.controller.Webhook()

	for image, cause := range map[string]string{
		"mirror.test/up.test/app:v1": "it has no signature",
		"up.test:443/app:v1":         "its signature cannot be verified",
		"elsewhere.test/app:v1":      "its signature cannot be verified",
	} {
		response := c.ask(hook, review{path: "/enforce", object: deployment("web", pod(image))})
		require.False(t, response.Allowed, image)
		require.Contains(t, response.Result.Message, cause)
	}
}

func TestRefusalThatComesLateDeniesTheNextApply(t *testing.T) {
	c := newCluster(t)
	c.requireSignatures()
	c.start(Config{})
	hook := c.controller.Webhook()
	c.up.Inject(registrytest.Fault{Match: registrytest.Match{Path: "sha256-"}, Delay: answerWithin * 3 / 5})

	apply := review{path: "/enforce", object: deployment("web", pod("up.test/app:v1"))}
	rig.Eventually(t, "it is denied", func() bool { return !c.ask(hook, apply).Allowed })
}

func TestDryRunJudgesTheDigestThatADelayedTagServes(t *testing.T) {
	c := newCluster(t, moves.Rule{Repositories: []string{"*"}, Delay: "frozen"})
	trusted := c.requireSignatures()
	served := c.up.AddImage("app", "v1", 100)
	signtest.Attach(t, c.up, "app", served.Manifest, trusted.Bundle(served.Digest, signtest.Signature))
	c.rig.Pull("app", "v1", served)
	c.up.AddImage("app", "v1", 100)
	c.start(Config{})

	dryRun := review{path: "/enforce", object: deployment("web", pod("up.test/app:v1")), dryRun: true}
	response := c.ask(c.controller.Webhook(), dryRun)
	require.True(t, response.Allowed)
	require.Empty(t, response.Warnings)
}
