package wake

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
)

func TestManySignalsWakeOnce(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		s, start := New(), time.Now()
		s.Send()
		s.Send()
		require.True(t, s.Wait(ctx, time.Minute))
		require.Zero(t, time.Since(start))
		require.True(t, s.Wait(ctx, time.Minute))
		require.Equal(t, time.Minute, time.Since(start))
		cancel()
		require.False(t, s.Wait(ctx, time.Minute))
	})
}
