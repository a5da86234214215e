package server

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
	"github.com/larder/larder/warmers/preflight"
)

const newestTwo = `app semver=">=1.30 <2" newest=2`

func addVersions(up *registrytest.Upstream, tags ...string) map[string]registrytest.Image {
	images := map[string]registrytest.Image{}
	for _, tag := range tags {
		images[tag] = up.AddImage("app", tag, 1000)
	}
	return images
}

// warmTags gives the tags of a list's images that are warm.
func warmTags(status warmers.Status) string {
	var tags []string
	for _, image := range status.Images {
		if image.State == warmers.Warm {
			tags = append(tags, strings.TrimPrefix(image.Reference, "up.test/app:"))
		}
	}
	return strings.Join(tags, " ")
}

func TestPatternFollowsTheUpstreamAndOutlastsAnOutage(t *testing.T) {
	s := warming(t, "--max-size=4MiB")
	images := addVersions(s.up, "1.29.0", "1.30.0", "1.31.0", "2.0.0", "latest")
	s.put(t, "base", "app:1.31.0", newestTwo)
	status := s.await(t, "base")
	require.Equal(t, "ready, warm ok, warm ok", outline(status))
	require.Equal(t, []string{"1.31.0", "1.30.0"}, status.Patterns[0].Tags)
	require.Equal(t, 2, status.Images[1].Sources[0].Line)

	newest := s.up.AddImage("app", "1.32.0", 1000)
	status = s.refresh(t, "base")
	require.Equal(t, "1.31.0 1.32.0", warmTags(status))
	require.Equal(t, 3, status.Patterns[0].Matching)
	require.EqualValues(t, 1, status.Revision, "what a pattern matches is no edit")
	s.churn()
	require.True(t, s.stores(images["1.30.0"].Layers[0]), "it has the grace period")

	s.up.Stop()
	s = s.restart(t, "--pin-grace=0s")
	status = s.await(t, "base")
	require.Equal(t, "ready, warm unreachable, warm unreachable", outline(status))
	require.Equal(t, preflight.Unreachable, status.Patterns[0].Verdict)
	s.puller.Pull("app", "1.32.0", newest)

	require.NoError(t, s.up.Resume())
	s.up.AddImage("app", "1.33.0", 1000)
	s.up.AddImage("app", "1.34.0", 1000)
	require.Equal(t, "1.31.0 1.34.0 1.33.0", warmTags(s.refresh(t, "base")))
	s.churn()
	require.False(t, s.stores(newest.Layers[0]))
}

func TestNewTagIsWarmedAtTheNextRefreshUnasked(t *testing.T) {
	s := warming(t)
	addVersions(s.up, "1.0.0")
	const body = `{"patterns": [{"repository": "up.test/app", "semver": "1.x"}], "refresh": "1s"}`
	call[warmers.Status](t, s, "PUT warmlists/base", body, http.StatusCreated)
	s.await(t, "base")
	addVersions(s.up, "1.1.0")
	rig.Eventually(t, "the new tag is warm", func() bool { return warmTags(s.now(t, "base")) == "1.1.0 1.0.0" })
}

func TestPatternThatGivesNoImageFailsItsListAndSaysWhy(t *testing.T) {
	s := warming(t)
	addVersions(s.up, "1.0.0")
	for pattern, cause := range map[string]string{
		"app semver=2.x":     "none of the repository's tags matches",
		"missing semver=2.x": "the repository does not exist",
	} {
		s.put(t, "base", "app:1.0.0", pattern)
		status := s.await(t, "base")
		require.Equal(t, "failed, warm ok", outline(status))
		require.Contains(t, status.Detail, cause)
		require.Equal(t, preflight.ManifestUnknown, status.Patterns[0].Verdict)
	}

	report := call[preflight.Report](t, s, "POST check", "up.test/app semver=1.x\nup.test/app semver=2.x", http.StatusOK)
	require.Len(t, report.Images, 2)
	require.Equal(t, "up.test/app:1.0.0", report.Images[0].Reference)
	require.Equal(t, preflight.ManifestUnknown, report.Images[1].Verdict)
	require.Equal(t, 2, report.Images[1].Sources[0].Line)
}

func TestMalformedPatternIsRefusedWithItsPlace(t *testing.T) {
	s := warming(t)
	for body, cause := range map[string]string{
		"up.test/a:1\nup.test/app semver=soon":                         `line 2: semver "soon" is not a range`,
		"patterns:\n- repository: up.test/app\n  regex: a\n  newst: 1": `line 4: a pattern has no "newst"`,

		`{"patterns": [{"repository": "a", "regex": "a"}, {"repository": "a", "regex": "("}]}`: "entry 2 of patterns: regex",
	} {
		problem := call[api.Problem](t, s, "PUT warmlists/base", body, http.StatusUnprocessableEntity)
		require.Contains(t, problem.Detail, cause)
	}
	const misspelt = `{"patterns": [{"repository": "a", "semvar": "1"}]}`
	require.Contains(t, call[api.Problem](t, s, "PUT warmlists/base", misspelt, http.StatusBadRequest).Detail, "semvar")

	var tooMany strings.Builder
	for i := range warmers.MaxPatterns + 1 {
		fmt.Fprintln(&tooMany, "up.test/app semver=", i)
	}
	call[api.Problem](t, s, "PUT warmlists/base", tooMany.String(), http.StatusRequestEntityTooLarge)
	call[api.Problem](t, s, "GET warmlists/base", "", http.StatusNotFound)
}

func TestSkopeoSyncFileIsExpandedAndATypoKeepsTheLastGoodList(t *testing.T) {
	file := rig.File(t, "up.test:\n  images-by-semver:\n    app: '>= 1.1'\n")
	s := warming(t, "--warm-file="+file)
	addVersions(s.up, "1.0.0", "1.1.0", "1.2.0")
	require.Equal(t, "1.2.0 1.1.0", warmTags(s.refresh(t, "file")))

	require.NoError(t, os.WriteFile(file, []byte("up.test:\n  images-by-semver:\n    app: '>= one'\n"), 0o600))
	rig.Eventually(t, "the typo shows", func() bool {
		return strings.Contains(s.now(t, "file").SourceError, "file:3: semver")
	})
	require.Equal(t, "1.2.0 1.1.0", warmTags(s.now(t, "file")))
}

func TestPatternOfAPrivateRepositoryUsesTheListsCredentials(t *testing.T) {
	t.Parallel()
	config := "credentials: [{name: team, upstream: up.test, username: robot, password-file: " + rig.File(t, "pw") + "}]"
	s := newStack(t, registrytest.Options{Auth: registrytest.Bearer}, "--client-credentials", configured(t, config)).run(t)
	addVersions(s.up, "1.0.0")
	s.up.SetAccount("robot", "pw", "app")
	s.put(t, "base", "app semver=1.x")
	require.Equal(t, preflight.Denied, s.await(t, "base").Patterns[0].Verdict)
	call[warmers.Status](t, s, "PUT warmlists/base?credentials=team", "up.test/app semver=1.x", http.StatusOK)
	require.Equal(t, "1.0.0", warmTags(s.await(t, "base")))
}

func TestReplicaThatJoinsInAnOutageGetsThePatternsTags(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, registrytest.Options{})
	_, redis := startRedis(t)
	first := newStackOn(t, up, redis).run(t)
	images := addVersions(up, "1.30.0", "1.31.0", "1.32.0")
	first.put(t, "base", newestTwo)
	first.await(t, "base")
	up.Stop()

	second := newStackOn(t, up, redis).run(t)
	rig.Eventually(t, "the new replica is warm", func() bool { return warmTags(second.peek("base")) == "1.32.0 1.31.0" })
	first.stop()
	second.puller.Pull("app", "1.31.0", images["1.31.0"])
}
