package peers_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/storage/shared"
)

func TestReplicasJoinAndLeave(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	want := peers.Status{
		Redis:    "ok",
		Replicas: []peers.Replica{{URL: a.Self, Answering: true}, {URL: b.Self, Answering: true}},
	}
	require.Equal(t, want, a.Status())
	require.EqualValues(t, 2, a.metric(t, "larder_replicas"))
	require.NotEqual(t, a.First(), b.First())

	b.stop()
	rig.Eventually(t, "the replica has left", func() bool { return len(a.Peers()) == 0 })
	require.True(t, a.First())
}

func TestFailingReplicaIsUsedAgainOnceItAnswers(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	answerUpper(b)

	b.cutOff.Store(true)
	require.Empty(t, upperCall.AskAll(t.Context(), a.Fleet, longTimeout, "hello"))
	require.Equal(t, peers.Replica{URL: b.Self}, a.Status().Replicas[1])

	b.cutOff.Store(false)
	rig.Eventually(t, "it answers again", func() bool { return len(a.Answering()) == 1 })
}

func TestAgreedKeyOutlastsARestartWithAnEmptyRedis(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	key := a.Secret()
	require.Equal(t, key, b.Secret())

	a.stop()
	b.stop()
	c.redis.FlushAll()
	restarted := c.start(options{dataDir: b.dataDir})
	added := c.start(options{})
	require.Equal(t, key, restarted.Secret())
	require.Equal(t, key, added.Secret())
}

func TestGivenKeyIsNeverSentToRedis(t *testing.T) {
	c := newCluster(t)
	r := c.start(options{key: clusterKey})
	require.Equal(t, clusterKey, string(r.Secret()))
	require.NotContains(t, c.redis.Dump(), clusterKey)
}

func TestReplicasShareContentWhileRedisIsDown(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	c.redis.Close()
	rig.Eventually(t, "both have noticed", func() bool { return !a.Redis.Up() && !b.Redis.Up() })
	require.NotEqual(t, "ok", a.Status().Redis)
	require.Zero(t, a.metric(t, "larder_redis_up"))
	require.NotEqual(t, a.First(), b.First())

	blob := c.up.AddBlob("app", 1000)
	a.client.PullBlob("app", blob)
	b.client.PullBlob("app", blob)
	require.Equal(t, 1, c.downloads(blob))

	require.NoError(t, c.redis.Restart())
	c.meet(a, b)
}

func TestEmptiedRedisChangesVersionsButKeepsMembersAndKey(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	version := a.Version("lists")
	key := a.Secret()

	c.redis.FlushAll()
	a.Discover(t.Context())

	require.NotEqual(t, version, a.Version("lists"))
	require.Equal(t, []string{b.Self}, a.Peers())
	require.Equal(t, key, c.start(options{}).Secret())
}

func TestRateLimitReachesTheOtherReplicas(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	table := a.Redis.Table("limits")
	_, err := table.Offer(t.Context(), "ended user", shared.AnyStamp, peers.Stamp(time.Now().Add(-time.Hour)), nil)
	require.NoError(t, err)

	until := time.Now().Add(time.Hour)
	a.Limit("up.test", "user", until)

	rig.Eventually(t, "the limit is shared", func() bool { return b.LimitedUntil("up.test", "user").Equal(until) })
	require.Zero(t, b.LimitedUntil("up.test", "another user"))
	require.Zero(t, b.LimitedUntil("ended", "user"))
	rig.Eventually(t, "the limit that has ended is dropped", func() bool {
		stamps, _ := table.Stamps(t.Context())
		return len(stamps) == 1
	})
}
