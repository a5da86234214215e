package mirror

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

func TestDownloadThatNobodyReadsYieldsToALivePull(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		store, err := storage.Open(t.TempDir(), 1<<20, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, store.Close()) })
		var linkHasRoom bool
		newSink := func(name string) *yieldingSink {
			fill, err := store.Create(oci.DigestOf([]byte(name)), 100, storage.Holding{Open: true})
			require.NoError(t, err)
			t.Cleanup(func() { fill.Abort(t.Context().Err()) })
			hasRoom := func() bool { return linkHasRoom }
			return &yieldingSink{ctx: t.Context(), store: store, fill: fill, linkHasRoom: hasRoom, started: time.Now()}
		}
		// The clock is virtual, so it moves only while the sink holds a write back.
		var written int64
		heldBack := func(sink *yieldingSink) time.Duration {
			start := time.Now()
			_, err := sink.WriteAt([]byte("x"), written)
			require.NoError(t, err)
			written++
			return time.Since(start)
		}
		warming := newSink("warming")
		pulled := newSink("pulled")
		client, err := pulled.fill.Follow()
		require.NoError(t, err)
		t.Cleanup(func() { _ = client.Close() })

		require.Zero(t, heldBack(warming), "its own client may be about to attach")

		time.Sleep(turnLength)
		require.Zero(t, heldBack(pulled), "a download with a client never yields")
		require.GreaterOrEqual(t, heldBack(warming), yieldFor)
		require.Zero(t, heldBack(warming), "it has a turn, so that live pulls cannot starve it")

		time.Sleep(turnLength)
		require.GreaterOrEqual(t, heldBack(warming), yieldFor, "the turn is over")

		time.Sleep(turnLength)
		linkHasRoom = true
		require.Zero(t, heldBack(warming), "it takes nothing from the client")

		linkHasRoom = false
		require.NoError(t, client.Close())
		require.Zero(t, heldBack(warming), "no client is waiting")
	})
}
