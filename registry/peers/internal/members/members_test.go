package members

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

var discard = slog.New(slog.DiscardHandler)

func join(t *testing.T, server *miniredis.Miniredis, self string) *List {
	t.Helper()
	store, err := storage.Open(t.TempDir(), 1<<20, discard)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	redis, err := shared.NewRedis(shared.RedisConfig{URL: "redis://" + server.Addr()}, discard)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, redis.Close()) })

	list, err := New(Config{Store: store, Redis: redis, Self: self, Log: discard})
	require.NoError(t, err)
	for range 10 { // A busy machine can time a heartbeat out.
		if list.Beat(t.Context()) == nil {
			break
		}
	}
	return list
}

func TestMembersAgreeOnAKeyAndALeaseHolder(t *testing.T) {
	server := miniredis.RunT(t)
	server.SetTime(time.Now())
	a := join(t, server, "a")
	b := join(t, server, "b")
	require.Equal(t, a.Secret(), b.Secret())
	require.Equal(t, a.Version("lists"), b.Version("lists"))
	require.True(t, Leases{Redis: a.config.Redis, Self: "a"}.Take(t.Context(), "key", LeaseLife))
	require.False(t, Leases{Redis: b.config.Redis, Self: "b"}.Take(t.Context(), "key", LeaseLife))

	a.Leave()
	require.Equal(t, []string{"b"}, join(t, server, "c").Peers())
}

func TestMembersGetTimeToReturnAfterRedisIsEmptied(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		list, err := New(Config{Self: "b", Key: "key", Log: discard})
		require.NoError(t, err)
		list.update(shared.Pulse{Epoch: "old", Members: []string{"a", "b"}})

		for range 3 {
			list.update(shared.Pulse{Epoch: "new", Members: []string{"b"}})
			require.Equal(t, []string{"a"}, list.Peers())
			time.Sleep(BeatEvery)
		}
		list.update(shared.Pulse{Epoch: "new", Members: []string{"b"}})
		require.Empty(t, list.Peers())
	})
}

func TestWithoutRedisAFailingPeerIsNotFirst(t *testing.T) {
	list, err := New(Config{Self: "b", Key: "key", Log: discard})
	require.NoError(t, err)
	list.update(shared.Pulse{Members: []string{"a", "b"}})

	list.NoteCall("a", errors.New("refused"))
	require.True(t, list.First())
	list.NoteCall("a", nil)
	require.False(t, list.First())
}
