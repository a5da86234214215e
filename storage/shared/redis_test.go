package shared

import (
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	resp "github.com/alicebob/miniredis/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
)

var discard = slog.New(slog.DiscardHandler)

func connect(t *testing.T, config RedisConfig) *Redis {
	t.Helper()
	client, err := NewRedis(config, discard)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

// startRedis returns a server that ends with the test, and a client of it.
func startRedis(t *testing.T) (*miniredis.Miniredis, *Redis) {
	t.Helper()
	server := miniredis.RunT(t)
	return server, connect(t, RedisConfig{URL: "redis://" + server.Addr(), Prefix: "test"})
}

func tempFile(t *testing.T, content string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

func beat(t *testing.T, client *Redis, member string, life time.Duration) Pulse {
	t.Helper()
	pulse, err := client.Beat(t.Context(), member, life)
	require.NoError(t, err)
	return pulse
}

func TestAfterAFailureOnlyAHeartbeatReachesRedis(t *testing.T) {
	server, client := startRedis(t)
	server.SetError("ERR broken")
	_, err := client.Holder(t.Context(), "key")
	require.Equal(t, oci.Overloaded, oci.KindOf(err))
	require.False(t, client.Up())
	require.Contains(t, client.Health(), "broken")

	server.SetError("")
	sent := client.Commands()
	_, err = client.Holder(t.Context(), "key")
	require.Error(t, err)
	require.Equal(t, sent, client.Commands())

	beat(t, client, "a", time.Minute)
	require.True(t, client.Up())
	require.Equal(t, "ok", client.Health())
}

// freeze has the server hold back its answers until thaw is called.
func freeze(t *testing.T, server *miniredis.Miniredis) (thaw func()) {
	thawed := make(chan struct{})
	server.Server().SetPreHook(func(*resp.Peer, string, ...string) bool {
		<-thawed
		return false
	})
	thaw = sync.OnceFunc(func() { close(thawed) })
	t.Cleanup(thaw)
	return thaw
}

func TestShortStallSparesPullsAndStillAllowsEdits(t *testing.T) {
	server, client := startRedis(t)
	beat(t, client, "a", time.Minute)
	thaw := freeze(t, server)
	_, err := client.Holder(t.Context(), "key")
	require.Equal(t, oci.Overloaded, oci.KindOf(err))
	thaw()

	sent := client.Commands()
	_, err = client.Holder(t.Context(), "key")
	require.Error(t, err)
	require.Equal(t, sent, client.Commands(), "only one pull waits")
	require.True(t, client.Up())
	taken, err := client.Table("lists").Offer(t.Context(), "row", "", "1", []byte("body"))
	require.NoError(t, err)
	require.True(t, taken)

	beat(t, client, "a", time.Minute)
	_, err = client.Holder(t.Context(), "key")
	require.NoError(t, err)
}

func TestLongStallIsAnOutage(t *testing.T) {
	t.Parallel()
	server, client := startRedis(t)
	beat(t, client, "a", time.Minute)
	freeze(t, server)
	for range editTimeout / time.Second {
		_, err := client.Beat(t.Context(), "a", time.Minute)
		require.Error(t, err)
	}
	require.False(t, client.Up())
}

func TestMembersExpireByTheClockOfRedis(t *testing.T) {
	server, client := startRedis(t)
	start := time.Now()
	server.SetTime(start)
	beat(t, client, "brief", time.Second)
	require.ElementsMatch(t, []string{"brief", "lasting"}, beat(t, client, "lasting", time.Hour).Members)

	server.SetTime(start.Add(2 * time.Second))
	require.ElementsMatch(t, []string{"lasting", "leaving"}, beat(t, client, "leaving", time.Hour).Members)
	require.Equal(t, []string{"lasting"}, beat(t, client, "leaving", 0).Members)
}

func TestEpochChangesOnlyWhenRedisIsEmptied(t *testing.T) {
	server, client := startRedis(t)
	first := beat(t, client, "a", time.Minute).Epoch
	require.Equal(t, first, beat(t, client, "b", time.Minute).Epoch)

	server.FlushAll()
	require.NotEqual(t, first, beat(t, client, "a", time.Minute).Epoch)
}

func TestPrefixKeepsFleetsApart(t *testing.T) {
	server, client := startRedis(t)
	beat(t, client, "ours", time.Minute)
	require.True(t, server.Exists("{test}:1:members"), "released replicas read this key")

	other := connect(t, RedisConfig{URL: "redis://" + server.Addr(), Prefix: "other"})
	require.Equal(t, []string{"theirs"}, beat(t, other, "theirs", time.Minute).Members)
}

func TestLeaseHasOneHolder(t *testing.T) {
	server, client := startRedis(t)
	claim := func(holder, replaces string) Lease {
		lease, err := client.Claim(t.Context(), "key", holder, replaces, time.Minute)
		require.NoError(t, err)
		return lease
	}
	holder := func() string {
		name, err := client.Holder(t.Context(), "key")
		require.NoError(t, err)
		return name
	}

	require.Equal(t, Lease{Holder: "a", Left: time.Minute}, claim("a", ""))
	server.FastForward(20 * time.Second)
	require.Equal(t, Lease{Holder: "a", Left: 40 * time.Second}, claim("b", ""))
	require.Equal(t, Lease{Holder: "a", Left: time.Minute}, claim("a", ""), "its holder renews it")
	require.Equal(t, "a", claim("b", "c").Holder)
	require.Equal(t, "b", claim("b", "a").Holder, "a named holder is replaced")

	client.Release(t.Context(), "key", "a")
	require.Equal(t, "b", holder())
	client.Release(t.Context(), "key", "b")
	require.Empty(t, holder())

	claim("a", "")
	require.NoError(t, client.Seize(t.Context(), "key", "c", time.Minute))
	require.Equal(t, "c", holder())
	client.Release(t.Context(), "key", "")
	require.Empty(t, holder())

	claim("a", "")
	server.FastForward(time.Minute)
	require.Empty(t, holder())
}
