package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	resp "github.com/alicebob/miniredis/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

// startRedis starts a miniredis whose keys expire, which by itself they do not.
func startRedis(t testing.TB) (server *miniredis.Miniredis, flag string) {
	const step = 50 * time.Millisecond
	server = miniredis.RunT(t)
	var clock background.Group
	clock.Go(func() {
		for pause.For(t.Context(), step) {
			server.FastForward(step)
		}
	})
	t.Cleanup(clock.Wait)
	return server, "--redis-url=redis://" + server.Addr()
}

// startReplicas returns them in the order of their URLs, so the first is the one that asks the upstream.
func startReplicas(t testing.TB, up *registrytest.Upstream, count int, args ...string) (replicas []*stack) {
	for range count {
		replicas = append(replicas, newStackOn(t, up, append(args, "--tag-ttl=0s")...).run(t))
	}
	awaitMembers(t, replicas...)
	slices.SortFunc(replicas, func(a, b *stack) int { return strings.Compare(a.AdminAddress(), b.AdminAddress()) })
	return replicas
}

func threeReplicas(t *testing.T, args ...string) (up *registrytest.Upstream, leader, second, third *stack) {
	t.Parallel()
	up = rig.Upstream(t, registrytest.Options{})
	_, redis := startRedis(t)
	replicas := startReplicas(t, up, 3, append(args, redis)...)
	return up, replicas[0], replicas[1], replicas[2]
}

func awaitMembers(t testing.TB, replicas ...*stack) {
	for _, s := range replicas {
		rig.Eventually(t, "the replicas see each other", func() bool {
			return s.metric("larder_replicas") == float64(len(replicas)) && s.metric("larder_redis_up") == 1
		})
	}
}

// peek is now for a list that may not exist, whose status is then zero.
func (s *stack) peek(name string) (status warmers.Status) {
	reply := s.asker.Get(api.Prefix + "warmlists/" + name)
	if reply.Status == http.StatusOK {
		_ = json.Unmarshal(reply.Body, &status)
	}
	return status
}

func TestOneReplicaAsksTheUpstreamAndAllHoldTheList(t *testing.T) {
	up, leader, second, third := threeReplicas(t)
	tagChecks := match{Path: "/manifests/v1"}
	image := up.AddImage("app", "v1", 1000)
	third.put(t, "base", "app:v1", "dead:v2")
	require.Equal(t, "failed, warm ok, failed manifest-unknown", outline(second.await(t, "base")))
	require.Equal(t, 1, up.Count(tagChecks))
	for _, s := range []*stack{leader, second, third} {
		require.True(t, s.stores(image.Layers[0]))
	}

	leader.put(t, "base", "app:v1")
	moved := up.AddImage("app", "v1", 1000)
	require.Equal(t, moved.Digest, second.refresh(t, "base").Images[0].HeldDigest)
	require.Equal(t, 2, up.Count(tagChecks))
	require.Zero(t, second.metric("larder_upstream_requests_total")+third.metric("larder_upstream_requests_total"))

	leader.stop()
	moved = up.AddImage("app", "v1", 1000)
	require.Equal(t, "ready, warm ok", outline(third.refresh(t, "base")))
	second.stop()
	up.Stop()
	third.puller.Pull("app", "v1", moved)
}

func TestFollowerShowsEachVerdictBeforeTheDownloadsEnd(t *testing.T) {
	up, _, _, follower := threeReplicas(t)
	var images []string
	for i := range 12 {
		up.AddImage("slow", fmt.Sprint(i), 20_000)
		images = append(images, fmt.Sprint("slow:", i))
	}
	release := up.Inject(fault{Match: match{Path: "/slow/blobs/"}, StallAt: 10_000})
	follower.put(t, "base", append(images, "z:dead")...)
	rig.Eventually(t, "every verdict shows", func() bool {
		return outline(follower.now(t, "base")) == "warming"+strings.Repeat(", warming ok", 12)+", failed manifest-unknown"
	})
	release()
	require.Equal(t, 12, strings.Count(outline(follower.await(t, "base")), "warm ok"))
}

func TestListIsNotReadyWhileOneReplicaLacksAnImage(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, registrytest.Options{})
	_, redis := startRedis(t)
	large := newStackOn(t, up, redis).run(t)
	small := newStackOn(t, up, redis, "--max-size=1MiB").run(t)
	awaitMembers(t, large, small)
	up.AddImage("app", "v1", 2*mib)
	large.put(t, "base", "app:v1")
	status := large.await(t, "base")
	require.Equal(t, "failed, warm ok", outline(status))
	require.Contains(t, status.Detail, "at the replica http://"+small.AdminAddress())
}

func TestGoingFromOneReplicaToThreeKeepsHeldImagesWarm(t *testing.T) {
	for name, upstreamUp := range map[string]bool{"gone upstream": true, "in an outage": false} {
		t.Run(name, func(t *testing.T) {
			lone := warming(t)
			image := lone.up.AddImage("app", "v1", 1000)
			lone.put(t, "base", "app:v1")
			lone.await(t, "base")
			want := "ready, warm manifest-unknown"
			lone.up.Delete("app", "v1")
			if !upstreamUp {
				want = "ready, warm unreachable"
				lone.up.Inject(fault{Status: http.StatusServiceUnavailable})
			}

			_, redis := startRedis(t)
			added := startReplicas(t, lone.up, 2, redis)
			first := lone.restart(t, redis)
			rig.Eventually(t, "the list has spread", func() bool { return added[0].peek("base").Name != "" })
			for _, s := range append(added, first) {
				require.Equal(t, want, outline(s.await(t, "base")))
			}
			first.stop()
			added[0].puller.Pull("app", "v1", image)
		})
	}
}

func TestAcknowledgedDeletionOutlivesItsReplicaAndRedis(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, registrytest.Options{})
	server, redis := startRedis(t)
	replicas := startReplicas(t, up, 2, redis)
	replicas[0].put(t, "base", "app:v1")
	require.NotEmpty(t, replicas[1].peek("base").Name)

	call[struct{}](t, replicas[0], "DELETE warmlists/base", "", http.StatusNoContent)
	server.FlushAll()
	replicas[0].stop()
	require.Empty(t, replicas[1].peek("base").Name)
}

func TestImportAndPurgeReachEveryReplica(t *testing.T) {
	up, leader, second, third := threeReplicas(t, "--offline")
	source := newStackOn(t, up).run(t)
	image := up.AddImage("app", "v1", 1000)
	source.put(t, "base", "app:v1")
	source.await(t, "base")
	archive := string(source.asker.Get(api.Prefix + "warmlists/base/export").Body)

	call[warmers.Status](t, third, "POST warmlists/base/import", archive, http.StatusOK)
	require.Equal(t, "ready, warm unreachable", outline(second.await(t, "base")))
	require.True(t, leader.stores(image.Layers[0]))

	call[struct{}](t, second, "DELETE warmlists/base", "", http.StatusNoContent)
	call[api.Purged](t, second, "DELETE cache/images?reference=up.test/app:v1", "", http.StatusOK)
	for _, s := range []*stack{leader, second, third} {
		require.False(t, s.stores(image.Layers[0]))
	}
}

func TestFollowerThatSeesATagMoveHasTheLeaderLookAgain(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, registrytest.Options{})
	up.AddImage("app", "v1", 100)
	_, redis := startRedis(t)
	// Only the follower has the list that sees the tag move. Its URL sorts after the leader's, which never calls it.
	file := rig.File(t, "up.test/app:v1")
	leader := newStackOn(t, up, redis).run(t)
	follower := newStackOn(t, up, redis, "--warm-file="+file, "--advertise-url=http://127.0.0.2:1").run(t)
	rig.Eventually(t, "the follower knows the leader", func() bool { return follower.metric("larder_replicas") == 2 })
	call[warmers.Status](t, follower, "PUT warmlists/signed?referrers=true", "up.test/app:v1", http.StatusCreated)
	rig.Eventually(t, "both lists are ready", func() bool {
		return follower.now(t, "signed").State == warmers.Ready && follower.now(t, "file").State == warmers.Ready
	})

	moved := up.AddImage("app", "v1", 100)
	follower.refresh(t, "file")
	for _, s := range []*stack{leader, follower} {
		rig.Eventually(t, "the other list has moved too", func() bool {
			return s.now(t, "signed").Images[0].HeldDigest == moved.Digest
		})
	}
}

func TestFollowerDoesNotTakeOverAnImageThatAnEditHasDropped(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, registrytest.Options{})
	up.AddImage("app", "v1", 100)
	up.AddImage("dropped", "v1", 20_000)
	up.Inject(fault{Match: match{Path: "/dropped/blobs/"}, StallAt: 10_000})
	_, redis := startRedis(t)
	// The leader cannot call this follower, which so hears of an edit only at its next heartbeat.
	leader := newStackOn(t, up, redis).run(t)
	follower := newStackOn(t, up, redis, "--advertise-url=http://127.0.0.2:1").run(t)
	rig.Eventually(t, "the follower knows the leader", func() bool { return follower.metric("larder_replicas") == 2 })
	leader.put(t, "base", "app:v1", "dropped:v1")
	rig.Eventually(t, "the follower waits for the leader's download", func() bool {
		return outline(follower.peek("base")) == "warming, warm ok, warming ok"
	})

	leader.put(t, "base", "app:v1")
	// Unlike a status, a metric does not make the follower look for edits.
	rig.Eventually(t, "the follower has the edit", func() bool {
		return follower.metric("larder_warmlist_state", `state="ready"`) == 1
	})
	require.Zero(t, follower.metric("larder_upstream_requests_total"))
}

func TestDeletionThatAReadOnlyReplicaRefusesDeletesNothing(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, registrytest.Options{})
	server, redis := startRedis(t)
	s := newStackOn(t, up, redis).run(t)
	s.put(t, "base", "app:v1")
	s.stop()
	const stamps = "{larder}:1:lists:stamps"
	before := server.HGet(stamps, "base")
	require.NotEmpty(t, before)

	settings := testSettings(t, up, "--data-dir="+s.settings.DataDir, redis)
	settings.store.ReadOnly = true
	s = newStackWith(t, up, settings).run(t)
	refusal := s.asker.Open(http.MethodDelete, api.Prefix+"warmlists/base", "").Finish()
	require.Equal(t, http.StatusInsufficientStorage, refusal.Status, string(refusal.Body))
	require.Equal(t, before, server.HGet(stamps, "base"))
}

func TestEditThatRedisLosesAtOnceReachesThePeersBeforeItIsAcknowledged(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, registrytest.Options{})
	server, redis := startRedis(t)
	replicas := startReplicas(t, up, 2, redis)
	replicas[0].put(t, "base", "app:v1")

	var written, flushed atomic.Bool
	server.Server().SetPreHook(func(_ *resp.Peer, command string, args ...string) bool {
		switch {
		case command == "HSET" && strings.Contains(strings.Join(args, " "), "app:v2"):
			written.Store(true)
		case command == "EVALSHA" && written.Load() && flushed.CompareAndSwap(false, true):
			server.FlushAll()
		}
		return false
	})
	replicas[0].put(t, "base", "app:v2")
	require.True(t, flushed.Load())
	replicas[0].stop()
	require.Equal(t, "up.test/app:v2", replicas[1].peek("base").Images[0].Reference)
}
