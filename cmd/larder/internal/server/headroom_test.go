package server

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
)

func TestWarmingIsHeldBackOnlyWhileClientsWaitForAProcessor(t *testing.T) {
	require.GreaterOrEqual(t, runQueueLength(), 0.0, "it panics if the runtime has no such metric")
	virtualtime.Test(t, func(t *testing.T) {
		queued := 5.0
		h := newHeadroom()
		h.queued = func() float64 { return queued }
		heldFor := func() time.Duration {
			start := time.Now()
			h.await(t.Context())
			return time.Since(start)
		}
		require.Zero(t, heldFor(), "there is no client")

		h.watch(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), nil)
		require.Equal(t, longestHold, heldFor())
		queued = 0
		require.Equal(t, holdPoll, heldFor())

		queued = 5
		time.Sleep(clientsStayFor)
		require.Zero(t, heldFor(), "the client has gone")
	})
}
