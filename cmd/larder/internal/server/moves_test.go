package server

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/api"
	"github.com/larder/larder/warmers/preflight"
)

const frozenTags = `tag-delay: [{repositories: [up.test/*], delay: frozen}]`

func (s *stack) digestsOf(t *testing.T, reference string) (digests []oci.Digest) {
	for _, tag := range call[api.TagHistory](t, s, "GET cache/tags?reference="+reference, "", http.StatusOK).Tags {
		for _, version := range tag.Versions {
			digests = append(digests, version.Digest)
		}
	}
	return digests
}

func TestListedTagThatMovesIsToldOnceOnEachReplica(t *testing.T) {
	up, leader, second, third := threeReplicas(t)
	first := up.AddImage("app", "v1", 100)
	second.put(t, "base", "app:v1")
	second.await(t, "base")
	third.puller.Pull("unlisted", "v1", up.AddImage("unlisted", "v1", 100))
	third.puller.Pull("unlisted", "v1", up.AddImage("unlisted", "v1", 100))

	moved := up.AddImage("app", "v1", 100)
	second.refresh(t, "base")
	second.refresh(t, "base")
	for _, s := range []*stack{leader, second, third} {
		s.puller.Pull("app", "v1", moved)
		require.Equal(t, 1.0, s.metric("larder_listed_tag_moves_total"))
		require.Equal(t, 1, strings.Count(s.logs.String(), "a listed tag has moved"))
		require.Equal(t, first.Digest, s.now(t, "base").Images[0].LastMove.From)
		require.Equal(t, []oci.Digest{first.Digest, moved.Digest}, s.digestsOf(t, "up.test/app:v1"))
		require.Len(t, s.digestsOf(t, "up.test/unlisted"), 2)
		require.Len(t, s.digestsOf(t, ""), 4)
	}
}

func TestListOfAFrozenTagKeepsTheOldDigestUntilTheMoveIsAccepted(t *testing.T) {
	up, leader, second, third := threeReplicas(t, configured(t, frozenTags))
	old := up.AddImage("app", "v1", 100)
	leader.put(t, "base", "app:v1")
	leader.await(t, "base")
	moved := up.AddImage("app", "v1", 100)

	status := third.refresh(t, "base")
	require.Equal(t, "ready, warm ok", outline(status))
	require.Equal(t, old.Digest, status.Images[0].HeldDigest)
	require.True(t, status.Images[0].LastMove.Held)
	require.Equal(t, 1.0, third.metric("larder_tag_moves_held"))
	require.Equal(t, old.Digest, call[api.ServerStatus](t, third, "GET status", "", http.StatusOK).HeldMoves[0].Serving)
	checked := call[preflight.Report](t, second, "POST check", "up.test/app:v1", http.StatusOK).Images[0]
	require.Equal(t, old.Digest, checked.Digest)
	require.Contains(t, checked.Warnings[0], "it is frozen")

	const accept = "POST cache/tags/accept?reference=up.test/app"
	call[api.Problem](t, second, accept, "", http.StatusBadRequest)
	call[api.Problem](t, second, accept+":v1@"+string(old.Digest), "", http.StatusConflict)
	call[api.TagHistory](t, second, accept+":v1@"+string(moved.Digest), "", http.StatusOK)
	call[api.Problem](t, leader, accept+":v1", "", http.StatusConflict)
	require.Equal(t, moved.Digest, third.await(t, "base").Images[0].HeldDigest)
	up.Stop()
	for _, s := range []*stack{leader, second, third} {
		s.puller.Pull("app", "v1", moved)
	}
}

func TestMoveThatTheUpstreamHasReplacedIsNotAccepted(t *testing.T) {
	t.Parallel()
	s := newStack(t, registrytest.Options{}, configured(t, frozenTags), "--tag-ttl=1h").run(t)
	old := s.up.AddImage("app", "v1", 100)
	s.puller.Pull("app", "v1", old)

	for _, withDigest := range []bool{true, false} {
		seen := s.up.AddImage("app", "v1", 100)
		call[preflight.Report](t, s, "POST check", "up.test/app:v1", http.StatusOK)
		latest := s.up.AddImage("app", "v1", 100)
		accept := "POST cache/tags/accept?reference=up.test/app:v1"
		if withDigest {
			accept += "@" + string(seen.Digest)
		}
		require.Contains(t, call[api.Problem](t, s, accept, "", http.StatusConflict).Detail, string(latest.Digest))
		s.puller.Pull("app", "v1", old)
	}
}

func TestDelayHoldsOnANewReplicaAndAfterRedisLosesItsData(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, registrytest.Options{})
	redis, redisFlag := startRedis(t)
	args := []string{redisFlag, configured(t, frozenTags), "--tag-ttl=0s"}
	first := newStackOn(t, up, args...).run(t)
	old := up.AddImage("app", "v1", 100)
	first.puller.Pull("app", "v1", old)
	up.AddImage("app", "v1", 100)

	const rows = "{larder}:1:tag-history:bodies"
	require.True(t, redis.Exists(rows))
	redis.FlushAll()
	rig.Eventually(t, "the history is back in Redis", func() bool { return redis.Exists(rows) })
	first.stop()
	newStackOn(t, up, args...).run(t).puller.Pull("app", "v1", old)
}

func TestNewRuleHoldsATagThatWasCachedWithNoHistory(t *testing.T) {
	s := warming(t)
	old := s.up.AddImage("app", "v1", 100)
	s.puller.Pull("app", "v1", old)
	s.stop()
	// The last release keeps no history.
	store := openStore(t, s)
	require.NoError(t, store.SaveDocument("tag-history", "up.test/app:v1", nil))
	require.NoError(t, store.Close())

	moved := s.up.AddImage("app", "v1", 100)
	s = s.restart(t, configured(t, frozenTags))
	s.puller.Pull("app", "v1", old)
	held := call[api.ServerStatus](t, s, "GET status", "", http.StatusOK).HeldMoves
	require.True(t, held[0].Versions[0].FirstSeen.IsZero())

	s = s.restart(t)
	s.puller.Pull("app", "v1", moved)
	rig.Eventually(t, "the pin has gone with its rule", func() bool { return s.metric("larder_store_pinned_bytes") == 0 })
}

func openStore(t *testing.T, s *stack) *storage.Store {
	store, err := storage.Open(s.settings.DataDir, int64(s.settings.MaxSize), s.log)
	require.NoError(t, err)
	return store
}

func TestObjectStoreSparesAHeldImageUntilTheMoveIsAccepted(t *testing.T) {
	folder := t.TempDir()
	s := warming(t, configured(t, frozenTags), "--object-store=file://"+folder)
	old := s.up.AddImage("app", "v1", 100)
	s.puller.Pull("app", "v1", old)
	s.up.AddImage("app", "v1", 100)
	s.puller.Pull("app", "v1", old)
	isSpared := func() bool {
		objects, err := shared.NewObjectStore(t.Context(), "file://"+folder, s.log)
		require.NoError(t, err)
		require.NoError(t, objects.Probe(t.Context(), time.Minute))
		pins, err := objects.Pins(t.Context())
		return err == nil && pins.Digests[old.Layers[0].Digest]
	}
	rig.Eventually(t, "the pin is in the object store", isSpared)
	call[api.TagHistory](t, s, "POST cache/tags/accept?reference=up.test/app:v1", "", http.StatusOK)
	rig.Eventually(t, "the pin has left the object store", func() bool { return !isSpared() })
}
