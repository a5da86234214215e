package kube

import (
	"bytes"
	"crypto/x509"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
)

func awaitToken(t *testing.T, g *Generated) string {
	rig.Eventually(t, "the Secret is read", func() bool {
		_, err := g.Certificate(nil)
		return err == nil
	})
	token, err := g.Token()
	require.NoError(t, err)
	return token
}

func TestReplicasShareOneGeneratedSecret(t *testing.T) {
	c := newCluster(t)
	lift := c.api.Break("secrets", k8stest.Forbidden)
	c.start(Config{})
	first := c.controller.Generate("generated", "hook", "")
	second := c.controller.Generate("generated", "hook", "")
	rig.Eventually(t, "the failure is logged", func() bool {
		return strings.Contains(c.rig.Logs.String(), "token and certificate cannot be kept")
	})
	_, err := first.Token()
	require.ErrorIs(t, err, errNotGenerated)
	_, err = first.Certificate(nil)
	require.ErrorIs(t, err, errNotGenerated)

	lift()
	token := awaitToken(t, first)
	require.Equal(t, token, awaitToken(t, second))
	secret := k8stest.Get[corev1.Secret](c.api, "secrets", k8stest.Namespace, "generated")
	require.Equal(t, token, string(secret.Data["token"]))
}

func TestWebhookConfigurationIsKeptTrustingTheCertificate(t *testing.T) {
	c := newCluster(t)
	c.start(Config{})
	g := c.controller.Generate("generated", "hook", "larder")
	awaitToken(t, g)
	certificate, err := g.Certificate(nil)
	require.NoError(t, err)

	// The second time is an upgrade of the chart, which wipes the bundles.
	for range 2 {
		c.api.Apply(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration,
			metadata: {name: larder}, webhooks: [{clientConfig: {}}, {clientConfig: {caBundle: b2xk}}]}`)
		var bundle []byte
		rig.Eventually(t, "both webhooks have one bundle", func() bool {
			hooks := k8stest.Get[webhookConfiguration](c.api, "validatingwebhookconfigurations", "", "larder").Webhooks
			bundle = hooks[0].ClientConfig.CABundle
			return bytes.Equal(bundle, hooks[1].ClientConfig.CABundle)
		})
		roots := x509.NewCertPool()
		require.True(t, roots.AppendCertsFromPEM(bundle))
		_, err = certificate.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: "hook.larder.svc"})
		require.NoError(t, err)
	}
}
