package server

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/api"
)

const notificationToken = "from-the-registry"

func withNotifications(t *testing.T) string {
	return "--notification-token-file=" + rig.File(t, notificationToken+"\r\n")
}

type notified struct{ Refreshing, Ignored []string }

func harborPush(host, repo, tag string) string {
	return fmt.Sprintf(`{"type": "PUSH_ARTIFACT", "event_data": {"repository": {"repo_full_name": %q},
		"resources": [{"tag": %q, "digest": "sha256:forged", "resource_url": "%s/%[1]s:%[2]s"}]}}`, repo, tag, host)
}

func (s *stack) notify(t *testing.T, query, body string) notified {
	t.Helper()
	return call[notified](t, s, "POST notifications"+query, body, http.StatusAccepted, "Authorization", notificationToken)
}

func TestNotifiedTagIsWarmedOnAllReplicas(t *testing.T) {
	up, leader, second, third := threeReplicas(t, withNotifications(t))
	addVersions(up, "1.30.0", "stable")
	leader.put(t, "base", "app:stable", newestTwo)
	leader.await(t, "base")

	pushed := addVersions(up, "1.31.0", "stable")
	for tag, image := range pushed {
		require.Equal(t, []string{"up.test/app:" + tag}, third.notify(t, "", harborPush(up.Host(), "app", tag)).Refreshing)
		rig.Eventually(t, "it is warm", func() bool {
			return second.stores(image.Layers[0]) && second.await(t, "base").State == "ready"
		})
	}
	up.Stop()
	for _, s := range []*stack{leader, second, third} {
		for tag, image := range pushed {
			s.puller.Pull("app", tag, image)
		}
	}
}

func TestNotificationEndsTheTrustInATagAndFetchesNoOther(t *testing.T) {
	t.Parallel()
	s := newStack(t, registrytest.Options{}, "--tag-ttl=1h", withNotifications(t)).run(t)
	s.puller.Pull("app", "v1", s.up.AddImage("app", "v1", 100))
	moved := s.up.AddImage("app", "v1", 100)
	s.up.AddImage("other", "v1", 100)

	s.notify(t, "", harborPush("up.test", "other", "v1"))
	s.notify(t, "?upstream=up.test", harborPush("harbor.internal", "app", "v1"))
	rig.Eventually(t, "the move is seen", func() bool { return len(s.digestsOf(t, "up.test/app:v1")) == 2 })
	s.puller.Pull("app", "v1", moved)
	require.Zero(t, s.up.Count(match{Path: "/other/"}))

	require.Equal(t, []string{"elsewhere.test/app"}, s.notify(t, "", harborPush("elsewhere.test", "app", "v1")).Ignored)
	counted := call[api.ServerStatus](t, s, "GET status", "", http.StatusOK).Notifications
	require.Equal(t, api.Notifications{Tags: 2, Ignored: 1, Last: counted.Last}, *counted)
}

func TestAnswerThatANotificationOvertakesIsNotTrusted(t *testing.T) {
	t.Parallel()
	s := newStack(t, registrytest.Options{}, "--tag-ttl=1h", withNotifications(t)).run(t)
	s.up.AddImage("app", "v1", 100)
	manifests := match{Method: http.MethodGet, Path: "/manifests/"}
	lift := s.up.Inject(registrytest.Fault{Match: manifests, StallAt: 1})
	var pull sync.WaitGroup
	pull.Go(func() { s.puller.Get(rig.ManifestPath("app", "v1")) })
	rig.Eventually(t, "the old manifest is on its way", func() bool { return s.up.Count(manifests) > 0 })

	moved := s.up.AddImage("app", "v1", 100)
	s.notify(t, "", harborPush("up.test", "app", "v1"))
	lift()
	pull.Wait()

	rig.Eventually(t, "the tag has moved", func() bool {
		return oci.DigestOf(s.puller.Get(rig.ManifestPath("app", "v1")).Body) == moved.Digest
	})
}

func TestNotificationNamesARepositoryAsItsRegistryDoes(t *testing.T) {
	t.Parallel()
	const config = `upstreams: [{name: team.test, url: "https://harbor.test/v2/team", deny: [old]}]`
	s := newStack(t, registrytest.Options{}, "--offline", configured(t, config), withNotifications(t)).run(t)
	require.Equal(t, []string{"team.test/app:v1"}, s.notify(t, "", harborPush("harbor.test", "team/app", "v1")).Refreshing)
	require.Empty(t, s.notify(t, "", harborPush("harbor.test", "others/app", "v1")).Refreshing)
	require.Empty(t, s.notify(t, "", harborPush("harbor.test", "team/old", "v1")).Refreshing)
}

func TestEachTokenOpensOnlyItsOwnRoutes(t *testing.T) {
	t.Parallel()
	body := harborPush("up.test", "app", "v1")
	call[api.Problem](t, newStack(t, registrytest.Options{}).run(t), "POST notifications", body, http.StatusForbidden)

	s := newStack(t, registrytest.Options{}, withNotifications(t), "--admin-token-file="+rig.File(t, "admin")).run(t)
	const bearer = "Bearer " + notificationToken
	call[notified](t, s, "POST notifications", body, http.StatusAccepted, "Authorization", bearer)
	call[api.Problem](t, s, "POST notifications", body, http.StatusUnauthorized)
	call[api.Problem](t, s, "POST notifications", body, http.StatusUnauthorized, "Authorization", "Bearer admin")
	call[api.Problem](t, s, "GET status", "", http.StatusUnauthorized, "Authorization", bearer)
	call[api.Problem](t, s, "POST notifications", "text", http.StatusBadRequest, "Authorization", bearer)
}
