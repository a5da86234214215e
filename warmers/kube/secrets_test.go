package kube

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
)

func TestListFollowsItsRotatedSecret(t *testing.T) {
	c := newCluster(t)
	c.applyPullSecret("login")
	c.applyWarmList("private", `images: ["up.test/secret:v1"], imagePullSecrets: [{name: login}]`)
	c.start(Config{})
	c.awaitCondition("private", "Ready", "Warm")

	c.api.Apply(k8stest.PullSecret(team, "login", rig.Host, "next", "pw2"))
	c.awaitCondition("private", "Ready", "Failed")

	c.up.SetAccount("third", "pw3", "secret")
	c.api.Apply(k8stest.PullSecret(team, "login", rig.Host, "third", "pw3"))
	c.awaitCondition("private", "Ready", "Warm")
}

func TestSecretThatStaysCausesNoCheck(t *testing.T) {
	c := newCluster(t)
	c.applyPullSecret("login")
	c.applyWarmList("private", `images: ["up.test/secret:v1"], imagePullSecrets: [{name: login}]`)
	c.start(Config{})
	c.awaitCondition("private", "Ready", "Warm")

	requests := len(c.up.Requests(registrytest.Match{}))
	reads := c.api.Count(http.MethodGet, "secrets")
	rig.Eventually(t, "the secret is read again", func() bool { return c.api.Count(http.MethodGet, "secrets") > reads+3 })
	require.Len(t, c.up.Requests(registrytest.Match{}), requests)
}

func TestWorkloadFollowsItsServiceAccount(t *testing.T) {
	c := newCluster(t)
	c.applyPullSecret("login")
	c.api.Apply(object("v1", "ServiceAccount", "default", "imagePullSecrets: [{name: login}]"))
	c.api.Apply(deployment("web", pod("up.test/secret:v1")))
	allow := c.api.Break("serviceaccounts", k8stest.Forbidden)
	c.start(Config{Discover: true})
	require.Equal(t, "add team to secretNamespaces", c.awaitRisk("web", coverage.SecretNotReadable).Risks[0].Fix)

	allow()
	c.awaitRisk("web", "")

	c.api.Apply(object("v1", "ServiceAccount", "default", "imagePullSecrets: []"))
	c.awaitRisk("web", coverage.Denied)
}
