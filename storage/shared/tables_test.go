package shared

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func offerRow(t *testing.T, table Table, expected, stamp, body string) (taken bool) {
	t.Helper()
	taken, err := table.Offer(t.Context(), "row", expected, stamp, []byte(body))
	require.NoError(t, err)
	return taken
}

func requireRow(t *testing.T, table Table, stamp, body string) {
	t.Helper()
	stamps, err := table.Stamps(t.Context())
	require.NoError(t, err)
	require.Equal(t, stamp, stamps["row"])
	stored, err := table.Body(t.Context(), "row")
	require.NoError(t, err)
	require.Equal(t, body, string(stored))
}

func TestRowIsReplacedOnlyByALaterStamp(t *testing.T) {
	_, client := startRedis(t)
	table := client.Table("lists")
	require.True(t, offerRow(t, table, "", "2", "second"))

	require.False(t, offerRow(t, table, AnyStamp, "1", "first"))
	require.False(t, offerRow(t, table, "2", "1", "first"))
	require.True(t, offerRow(t, table, "", "2", "second"), "an offer can be repeated")
	requireRow(t, table, "2", "second")

	require.True(t, offerRow(t, table, AnyStamp, "3", "third"))
	requireRow(t, table, "3", "third")
}

func TestOfferThatExpectsAnotherStampIsRefused(t *testing.T) {
	_, client := startRedis(t)
	table := client.Table("lists")
	require.True(t, offerRow(t, table, "", "2", "second"))

	require.False(t, offerRow(t, table, "", "3", "third"))
	require.False(t, offerRow(t, table, "1", "3", "third"))
	requireRow(t, table, "2", "second")

	require.True(t, offerRow(t, table, "2", "3", "third"))
	requireRow(t, table, "3", "third")
}

func TestRowThatHasChangedIsNotDropped(t *testing.T) {
	_, client := startRedis(t)
	table := client.Table("lists")
	offerRow(t, table, "", "2", "second")

	table.Drop(t.Context(), "row", "1")
	requireRow(t, table, "2", "second")

	table.Drop(t.Context(), "row", "2")
	requireRow(t, table, "", "")
}

func TestVersionFollowsItsOwnTable(t *testing.T) {
	_, client := startRedis(t)
	table := client.Table("lists")
	version := func() string {
		version, err := table.Version(t.Context())
		require.NoError(t, err)
		return version
	}
	before := version()

	offerRow(t, client.Table("other"), "", "1", "first")
	require.Equal(t, before, version())

	offerRow(t, table, "", "1", "first")
	require.NotEqual(t, before, version())
	pulse := beat(t, client, "a", time.Minute)
	require.Equal(t, pulse.Epoch+pulse.Versions["lists"], version())
}

func tableState(t *testing.T, table Table) TableState {
	t.Helper()
	state, err := table.State(t.Context())
	require.NoError(t, err)
	return state
}

func TestStateShowsThatRedisWasEmptied(t *testing.T) {
	server, client := startRedis(t)
	table := client.Table("lists")
	offerRow(t, table, "", "1", "first")
	before := tableState(t, table)
	require.Equal(t, before, tableState(t, table))

	server.FlushAll()
	require.NotEqual(t, before.Epoch, tableState(t, table).Epoch)
}

func TestTableThatLostOneKeyCanBeRestored(t *testing.T) {
	server, client := startRedis(t)
	table := client.Table("lists")
	for _, evicted := range []string{table.stampsKey(), table.bodiesKey()} {
		offerRow(t, table, "", "1", "first")
		before := tableState(t, table)

		server.Del(evicted)
		after := tableState(t, table)
		require.Zero(t, after.Rows)
		require.True(t, after.LastLoss.After(before.LastLoss))

		offerRow(t, table, "", "1", "first")
		requireRow(t, table, "1", "first")
	}
}

func TestNotesExpireTogether(t *testing.T) {
	server, client := startRedis(t)
	notes := func() map[string]string {
		notes, err := client.Notes(t.Context(), "key")
		require.NoError(t, err)
		return notes
	}
	require.NoError(t, client.Note(t.Context(), "key", "a", "1", time.Minute))
	require.NoError(t, client.Note(t.Context(), "key", "b", "2", time.Minute))
	require.Equal(t, map[string]string{"a": "1", "b": "2"}, notes())

	require.NoError(t, client.Note(t.Context(), "key", "a", "", time.Minute))
	require.Equal(t, map[string]string{"b": "2"}, notes())

	server.FastForward(time.Minute)
	require.Empty(t, notes())
}
