package ranges

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const mib = 1 << 20

var usual = Pace{Latency: 40 * time.Millisecond, Rate: 20 * mib}

func TestHugeLayerTakesHundredsOfRequests(t *testing.T) {
	var plan Plan
	plan.Add(Range{End: 10 << 30})
	var requests int
	for ; plan.Missing() > 0; requests++ {
		plan.Take(usual, plan.Missing()/16)
	}
	require.InDelta(t, 300, requests, 100)
}

func TestRangeOutlastsTheWaitForItsAnswer(t *testing.T) {
	require.InDelta(t, 6.4*mib, usual.Length(0), alignment)
	require.InDelta(t, 160*mib, Pace{Latency: time.Second, Rate: 20 * mib}.Length(0), alignment)
	require.EqualValues(t, minLength, Pace{}.Length(0))
}

func TestEveryByteIsHandedOutOnceAndInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		size := 1 + random.Int64N(64*mib)
		pace := Pace{Latency: time.Duration(random.Int64N(1 << random.IntN(31))), Rate: float64(int(1) << random.IntN(31))}
		var plan Plan
		plan.Add(Range{End: size})

		var next int64
		for plan.Missing() > 0 {
			taken := plan.Take(pace, random.Int64N(size))
			require.Equal(t, next, taken.Start)
			next = taken.End - random.Int64N(taken.Length())*random.Int64N(2)
			plan.Add(Range{Start: next, End: taken.End})
			require.LessOrEqual(t, len(plan.missing), 1, "what is handed back joins its neighbour")
		}
		require.Equal(t, size, next)
	}
}

func TestSplit(t *testing.T) {
	rest := Range{Start: 0, End: 4 * mib}
	_, worthwhile := usual.Split(rest, usual.Rate)
	require.False(t, worthwhile, "it would be done before a takeover paid")

	at, worthwhile := usual.Split(rest, mib)
	require.True(t, worthwhile)
	require.EqualValues(t, 256<<10, at, "both then take a quarter of a second")

	at, worthwhile = usual.Split(Range{End: 1 << 30}, usual.Rate)
	require.True(t, worthwhile)
	require.Equal(t, usual.Length(0), at, "the rest is handed out in order")
}
