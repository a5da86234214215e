package server

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/warmers/api"
	"github.com/larder/larder/warmers/preflight"
)

// configured gives the flag for a configuration file with that content.
func configured(t testing.TB, content string) string { return "--config=" + rig.File(t, content) }

func TestRulesRefusePullsWarmingAndChecksAndNameThemselves(t *testing.T) {
	s := warming(t)
	old := s.up.AddImage("team/old", "v1", 100)
	s.up.AddImage("other/app", "v1", 100)
	allowed := s.up.AddImage("team/app", "v1", 100)
	s.put(t, "base", "team/old:v1")
	require.Equal(t, "ready, warm ok", outline(s.await(t, "base")))

	s.stop()
	asked := s.up.Count(match{Path: "/team/old/"})
	s = s.restart(t, "--client-credentials", configured(t, `upstreams: [{name: up.test, allow: [team/*], deny: ["*/old"]}]`))
	s.puller.Pull("team/app", "v1", allowed)

	const denyRule, allowRule = `"deny: */old"`, `"allow: team/*"`
	for path, rule := range map[string]string{
		rig.ManifestPath("team/old", "v1"):                      "deny: */old",
		rig.ManifestPath("team/old", old.Digest):                "deny: */old",
		rig.BlobPath("team/old", old.Layers[0].Digest):          "deny: */old",
		"/v2/team/old/tags/list":                                "deny: */old",
		"/v2/team/old/referrers/" + string(old.Digest):          "deny: */old",
		rig.ManifestPath("up.test/other/app", "v1"):             "allow: team/*",
		rig.ManifestPath("other/app", "v1") + "?ns=" + rig.Host: "allow: team/*",
	} {
		reply := s.puller.Get(path)
		require.Equal(t, http.StatusForbidden, reply.Status, path)
		require.Contains(t, string(reply.Body), rule, path)
	}

	status := s.await(t, "base")
	require.Equal(t, "failed, failed denied", outline(status))
	require.Contains(t, status.Images[0].Detail, denyRule)

	report := call[preflight.Report](t, s, "POST check", "up.test/other/app:v1\nup.test/team/old:v1", http.StatusOK)
	for i, rule := range []string{allowRule, denyRule} {
		require.Equal(t, preflight.Denied, report.Images[i].Verdict)
		require.Contains(t, report.Images[i].Detail, rule)
		require.False(t, *report.Images[i].Held)
	}

	require.Zero(t, s.up.Count(match{Path: "/other/app/"}))
	require.Equal(t, asked, s.up.Count(match{Path: "/team/old/"}))
	require.Equal(t,
		[]api.Policy{{Kind: "allow", For: "up.test", Setting: "team/*"}, {Kind: "deny", For: "up.test", Setting: "*/old"}},
		call[api.ServerStatus](t, s, "GET status", "", http.StatusOK).Policies)
}
