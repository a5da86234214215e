//go:build e2e

package cluster

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/internal/signtest"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/api"
)

// cosignKey is the prefix of a key pair's files.
type cosignKey string

func cosign(t *testing.T, args ...string) {
	run(t, append([]string{"env", "COSIGN_PASSWORD=", "cosign"}, args...)...)
}

func newCosignKey(t *testing.T) cosignKey {
	prefix := filepath.Join(t.TempDir(), "cosign")
	cosign(t, "generate-key-pair", "--output-key-prefix", prefix)
	return cosignKey(prefix)
}

// sign returns what cosign would push, since the bed's upstream takes no pushes.
func (k cosignKey) sign(t *testing.T, i image) signtest.Layer {
	file := filepath.Join(t.TempDir(), "bundle.json")
	cosign(t, "sign", "--key", string(k)+".key", "--yes", "--use-signing-config=false", "--tlog-upload=false",
		"--upload=false", "--bundle", file, i.pinned)
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	return signtest.Layer{MediaType: signtest.BundleType, Content: content}
}

func attach(t *testing.T, signature signtest.Layer, to image) {
	signtest.Attach(t, up, to.repo, oci.Manifest{MediaType: oci.MediaTypeManifest, Digest: to.digest}, signature)
}

func TestPoliciesAndPatternsFromTheChart(t *testing.T) {
	key := newCosignKey(t)
	own := newNamespace(t, "policies", restricted)
	own.kubectl("create", "secret", "generic", "keys", "--from-file=cosign.pub="+string(key)+".pub")
	own.kubectl("create", "secret", "generic", "notifications", "--from-literal=token=from-the-registry")
	r := install(own, `
upstreamSecrets: [upstream-ca, keys]
notificationTokenSecret: notifications
config:
  upstreams:
    - {name: upstream.test, url: "https://`+bedIP+`", ca-file: /secrets/upstream-ca/ca.crt, deny: [banned]}
  tag-delay: [{repositories: [upstream.test/versions], delay: frozen}]
  signatures: [{repositories: [upstream.test/signed/*], key-file: /secrets/keys/cosign.pub}]`)
	guarded := newNamespace(t, "guarded", "larder.dev/admission=enforce")

	t.Run("enforce denies what a policy refuses", func(t *testing.T) { enforceFollowsThePolicies(t, guarded.with(t), key) })
	t.Run("a pattern follows pushes", func(t *testing.T) { patternFollowsPushes(r.in(t), guarded.with(t)) })
}

func enforceFollowsThePolicies(t *testing.T, guarded namespace, key cosignKey) {
	signed, stranger, copied := push(t, "signed/good"), push(t, "signed/stranger"), push(t, "signed/copied")
	signature := key.sign(t, signed)
	attach(t, signature, signed)
	attach(t, signature, copied)
	attach(t, newCosignKey(t).sign(t, stranger), stranger)

	for reference, cause := range map[string]string{
		push(t, "signed/unsigned").tagged: "it has no signature",
		stranger.tagged:                   "made with another key",
		copied.pinned:                     "is for another image",
		push(t, "banned").tagged:          "deny: banned",
	} {
		var out string
		rig.Eventually(t, reference+" is denied", func() bool {
			var err error
			out, err = guarded.tryApply(deployment("web", reference, 1), "--dry-run=server")
			return err != nil
		})
		require.Contains(t, out, cause)
	}
	require.NotContains(t, guarded.apply(deployment("web", signed.tagged, 1), "--dry-run=server"), "signature")
}

func patternFollowsPushes(r release, apps namespace) {
	t := r.t
	listWith := func(semver string) string {
		return "apiVersion: larder.dev/v1alpha1\nkind: WarmList\nmetadata: {name: versions}\n" +
			fmt.Sprintf("spec: {patterns: [{repository: upstream.test/versions, semver: %q, newest: 2}]}", semver)
	}
	out, err := apps.tryApply(listWith("soon"))
	require.Error(t, err)
	require.Contains(t, out, `entry 1 of patterns: semver "soon" is not a range`)

	push(t, "versions")
	apps.apply(listWith(">=1"))
	apps.await("Ready", "warmlist/versions")

	push(t, "versions")
	up.AddImage("versions", "v2", 100)
	for _, tag := range []string{"v1", "v2"} {
		event := fmt.Sprintf(`{"events": [{"action": "push", "target": {"repository": "versions", "tag": %q},
			"request": {"host": "upstream.test"}}]}`, tag)
		reply := r.admin().Open(http.MethodPost, api.NotificationsPath, event, "Authorization", "Bearer from-the-registry")
		require.Equal(t, http.StatusAccepted, reply.Finish().Status)
	}
	eventually(t, `["v2","v1"]`, apps.command("get", "warmlist/versions", "-o", "jsonpath={.status.patterns[0].tags}")...)
	apps.awaitEvent("versions", "TagMoved", "it is frozen")
	require.Contains(t, run(t, "larder", "status", "-n", r.name), "delayed until accepted")
}
