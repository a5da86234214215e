package traffic

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
)

func TestRequestsAreCountedInTheirMinuteAndForgottenAfterAnHour(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		var hour Hour
		start := time.Now().UTC()
		hour.Add(Hit, 10)
		hour.Add(Hit, 5)
		time.Sleep(2 * time.Minute)
		hour.Add(Miss, 7)
		hour.Add(Failure, 3)
		require.Equal(t, []Minute{
			{Start: start, Hits: 2, HitBytes: 15},
			{Start: start.Add(time.Minute)},
			{Start: start.Add(2 * time.Minute), Misses: 1, MissBytes: 7, Failed: 1},
		}, hour.Since(start))

		time.Sleep(58 * time.Minute)
		minutes := hour.Since(start)
		require.Len(t, minutes, 60)
		require.Equal(t, Minute{Start: start.Add(time.Hour)}, minutes[59], "its slot is that of the first minute")
		hour.Add(Hit, 1)
		require.EqualValues(t, 1, hour.Since(start)[59].Hits)
	})
}
