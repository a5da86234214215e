package replica

import (
	"log/slog"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/internal/lists"
)

var base = lists.Key{Source: lists.FromAPI, Name: "base"}

// member is a replica that is never started, and that no peer can call.
// So it hears of edits only when a test lets it catch up.
type member struct {
	t      *testing.T
	set    Set
	editor lists.Editor
}

func newMember(t *testing.T, server *miniredis.Miniredis) member {
	t.Helper()
	// All members have one URL, so none takes another for a peer.
	fleet := joinFleet(t, server, "http://self")
	store, err := lists.Open(fleet.Store)
	require.NoError(t, err)
	set, err := Redis(fleet, store, fleet.Log)
	require.NoError(t, err)
	t.Cleanup(set.Close)
	return member{t: t, set: set, editor: lists.Editor{Store: store, Replicas: set}}
}

func joinFleet(t *testing.T, server *miniredis.Miniredis, self string) *peers.Fleet {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	disk, err := storage.Open(t.TempDir(), 1<<30, log)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, disk.Close()) })
	redis, err := shared.NewRedis(shared.RedisConfig{URL: "redis://" + server.Addr(), Prefix: "larder"}, log)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, redis.Close()) })

	config := peers.Config{Store: disk, Redis: redis, Self: self, Key: "key", Log: log, Meter: noop.Meter{}}
	fleet, err := peers.New(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(fleet.Close)
	return fleet
}

func (m member) put(image string) lists.Record {
	m.t.Helper()
	_, err := m.editor.Put(m.t.Context(), base, lists.Spec{Images: []imagelist.Image{{Reference: image}}}, nil)
	require.NoError(m.t, err)
	return m.editor.Store.Get(base)
}

// sees catches up, and returns the list's image, or "" if there is no list.
func (m member) sees() string {
	m.t.Helper()
	require.NoError(m.t, m.set.CatchUp(m.t.Context()))
	if list := m.editor.Store.Get(base); list.Exists() {
		return list.Images[0].Reference
	}
	return ""
}

func twoMembers(t *testing.T) (server *miniredis.Miniredis, a, b member) {
	t.Parallel()
	server = miniredis.RunT(t)
	return server, newMember(t, server), newMember(t, server)
}

func TestEditsOfSeveralReplicasFollowEachOther(t *testing.T) {
	_, a, b := twoMembers(t)
	require.EqualValues(t, 1, a.put("first").Revision)
	require.EqualValues(t, 2, b.put("second").Revision)
	require.EqualValues(t, 2, a.put("second").Revision)

	stale := a.editor.Store.Get(base)
	b.put("third")
	next := stale
	next.Revision += 5
	committed, err := a.set.Commit(t.Context(), stale, next)
	require.NoError(t, err)
	require.False(t, committed)
	require.Equal(t, "third", a.sees())
}

func TestLaterEditWinsOverAReplicaThatReturnsWithAHigherRevision(t *testing.T) {
	for name, edit := range map[string]string{"a new content": "later", "the content that it has": "first"} {
		t.Run(name, func(t *testing.T) {
			server, a, b := twoMembers(t)
			a.put("first")
			require.Equal(t, "first", b.sees())
			a.put("missed")
			missed := a.put("missed too")
			server.FlushAll()

			later := b.put(edit)
			require.Greater(t, later.Revision, missed.Revision, "one revision must not name two contents")
			require.Equal(t, edit, a.sees())
			require.Equal(t, edit, b.sees())
			require.Equal(t, later.Revision, a.editor.Store.Get(base).Revision)
		})
	}
}

func TestListThatAReplicaNeverSawGetsNoRevisionTwice(t *testing.T) {
	server, a, b := twoMembers(t)
	require.Empty(t, b.sees())
	missed := a.put("missed")
	server.FlushAll()
	require.Greater(t, b.put("later").Revision, missed.Revision)
}

func TestLaterEditWinsEvenIfItsReplicaIsNew(t *testing.T) {
	server, a, b := twoMembers(t)
	a.put("first")
	earlier := a.put("second")
	server.FlushAll()
	b.put("later")
	require.Equal(t, "later", a.sees())
	require.Equal(t, "later", b.sees())
	require.Greater(t, b.editor.Store.Get(base).Revision, earlier.Revision)
}

func TestDeletedListDoesNotComeBackWithAReplicaThatKnewMoreEdits(t *testing.T) {
	server, a, b := twoMembers(t)
	a.put("first")
	require.Equal(t, "first", b.sees())
	a.put("second")
	a.put("third")
	server.FlushAll()
	require.NoError(t, b.editor.Delete(t.Context(), base, nil))
	server.FlushAll()

	a.sees()
	require.Empty(t, b.sees())
	require.Empty(t, a.sees())
	require.Empty(t, newMember(t, server).sees())
}

func TestListsAreRestoredWhenRedisEvictsAnyOfTheirKeys(t *testing.T) {
	for _, keys := range [][]string{{"lists:stamps"}, {"lists:bodies"}, {"lists:stamps", "lists:bodies"}, {"versions"}} {
		t.Run(keys[len(keys)-1], func(t *testing.T) {
			server, a, b := twoMembers(t)
			a.put("first")
			a.sees()
			for _, key := range keys {
				require.True(t, server.Del("{larder}:1:"+key))
			}
			a.sees()
			require.Equal(t, "first", b.sees())
			b.put("second")
			require.Equal(t, "second", a.sees())
		})
	}
}

func TestExpiredTombstoneLeavesRedis(t *testing.T) {
	server, a, b := twoMembers(t)
	deleted := time.Now().Add(-31 * 24 * time.Hour)
	tombstone := lists.Record{Key: base, Revision: 2, Edited: deleted, Deleted: deleted}
	committed, err := a.set.Commit(t.Context(), lists.Record{}, tombstone)
	require.NoError(t, err)
	require.True(t, committed)

	b.sees()
	a.sees()
	require.False(t, server.Exists("{larder}:1:lists:stamps"))
	require.Empty(t, b.editor.Store.Records())
}

func TestEditFromAnEarlierReleaseStandsAlthoughItsClockIsBehind(t *testing.T) {
	_, a, b := twoMembers(t)
	first := a.put("first")
	second := first
	second.Images = []imagelist.Image{{Reference: "second"}}
	second.Revision++
	second.Edited = first.Edited.Add(-time.Minute)
	committed, err := b.set.Commit(t.Context(), first, second)
	require.NoError(t, err)
	require.True(t, committed)

	require.Equal(t, "second", a.sees())
	require.Equal(t, "second", b.sees())
}

func TestListThatAnEarlierReleaseSavedGetsItsFieldsBack(t *testing.T) {
	for field, strip := range map[string]func(*lists.Record){
		"prePull":   func(r *lists.Record) { r.PrePull = false },
		"referrers": func(r *lists.Record) { r.Referrers = false },
	} {
		t.Run(field, func(t *testing.T) {
			server := miniredis.RunT(t)
			sender := newMember(t, server)
			spec := lists.Spec{Images: []imagelist.Image{{Reference: "a"}}, PrePull: true, Referrers: true}
			_, err := sender.editor.Put(t.Context(), base, spec, nil)
			require.NoError(t, err)

			upgraded := newMember(t, server)
			stripped := sender.editor.Store.Get(base)
			strip(&stripped)
			_, err = upgraded.editor.Store.Merge(stripped, time.Time{})
			require.NoError(t, err)
			require.Equal(t, "a", upgraded.sees())
			require.Equal(t, spec, upgraded.editor.Store.Get(base).Spec)

			kept, err := upgraded.editor.Store.Merge(stripped, time.Time{})
			require.NoError(t, err)
			require.Equal(t, spec, kept.Spec, "a copy that lacks the field took it away again")
		})
	}
}
