package server

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/signtest"
	"github.com/larder/larder/warmers/api"
	"github.com/larder/larder/warmers/preflight"
)

func TestListPinsOnlyVersionsThatAreSigned(t *testing.T) {
	signer := signtest.New(t)
	policy := fmt.Sprintf("signatures: [{repositories: [up.test/app], key: %q}]", signer.PublicKey())
	up, leader, follower, _ := threeReplicas(t, configured(t, policy))
	signed := up.AddImage("app", "v1", 100)
	leader.puller.Pull("app", "v1", signed)
	leader.put(t, "base", "app:v1")
	require.Equal(t, "failed, failed signature-invalid", outline(follower.await(t, "base")))

	up.Stop()
	require.Equal(t, "failed, failed signature-invalid", outline(leader.refresh(t, "base")), "though it is cached")
	require.NoError(t, up.Resume())

	signtest.Attach(t, up, "app", signed.Manifest, signer.Legacy(signed.Digest))
	require.Equal(t, "ready, warm ok", outline(follower.refresh(t, "base")))

	unsigned := up.AddImage("app", "v1", 100)
	follower.puller.Pull("app", "v1", unsigned) // Pulls are not verified.
	status := follower.refresh(t, "base")
	require.Equal(t, "ready, warm signature-invalid", outline(status))
	require.Equal(t, signed.Digest, status.Images[0].HeldDigest)
	checked := call[preflight.Report](t, leader, "POST check", "up.test/app:v1", http.StatusOK).Images[0]
	require.Equal(t, preflight.SignatureInvalid, checked.Verdict)
	require.Contains(t, checked.Detail, "it has no signature")

	up.Stop()
	follower.puller.Pull("app", "v1", signed)
	require.Equal(t,
		[]api.Policy{{Kind: "signatures", For: "up.test/app", Setting: "a key in the configuration"}},
		call[api.ServerStatus](t, leader, "GET status", "", http.StatusOK).Policies)
}

func TestWithoutAPolicyNoSignatureIsAskedFor(t *testing.T) {
	s := warming(t)
	s.up.AddImage("app", "v1", 100)
	s.put(t, "base", "app:v1")
	require.Equal(t, "ready, warm ok", outline(s.await(t, "base")))
	require.Zero(t, s.up.Count(match{Path: "/referrers/"})+s.up.Count(match{Path: "/manifests/sha256-"}))
}
