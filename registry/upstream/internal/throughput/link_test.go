package throughput

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
)

// download runs so many connections for a second, on a link that has room for the given number at full speed.
func download(link *Link, connections, room int) {
	var meters []*Meter
	for range connections {
		meter := link.NewMeter(0)
		defer meter.Close()
		meters = append(meters, meter)
	}
	for range 100 {
		for _, meter := range meters {
			meter.BeginRead()
		}
		time.Sleep(10 * time.Millisecond)
		for _, meter := range meters {
			meter.EndRead(100_000 * min(room, connections) / connections)
		}
	}
}

func TestAdviceSettlesOnTheConnectionsThatTheLinkHasRoomFor(t *testing.T) {
	for _, room := range []int{1, 2, 8} {
		for _, first := range []int{1, 16} {
			virtualtime.Test(t, func(t *testing.T) {
				var link Link
				download(&link, first, room)
				for range 10 {
					download(&link, link.Advice().Connections, room)
				}
				require.Equal(t, Advice{Connections: room}, link.Advice(), "beginning with %d", first)
			})
		}
	}
}

func TestLinkIsSpareOnlyWhileMoreConnectionsHaveHelped(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		var link Link
		require.Equal(t, Advice{Connections: 2}, link.Advice())
		download(&link, 1, 2)
		require.Equal(t, Advice{Connections: 2}, link.Advice())
		download(&link, 2, 2)
		require.Equal(t, Advice{Connections: 4, Spare: true}, link.Advice())
		download(&link, 4, 2)
		require.Equal(t, Advice{Connections: 2}, link.Advice())

		time.Sleep(retryAfter + time.Second)
		require.Equal(t, 4, link.Advice().Connections)
		time.Sleep(memory)
		require.Equal(t, Advice{Connections: 2}, link.Advice())
	})
}

func TestBytesThatPiledUpInAPauseAreNotTheLinksRate(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		var link Link
		download(&link, 1, 8)
		paused := link.NewMeter(0)
		time.Sleep(time.Second)
		require.Equal(t, 1, link.Idle())
		paused.BeginRead()
		paused.EndRead(100_000_000)
		paused.Close()

		download(&link, 2, 8)
		require.Equal(t, 4, link.Advice().Connections)
	})
}

func TestSlowDiskIsToldFromASlowSender(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		senderLimits := func(reading, writing time.Duration) bool {
			meter := new(Link).NewMeter(0)
			for range 20 {
				meter.BeginRead()
				time.Sleep(reading)
				meter.EndRead(1000)
				time.Sleep(writing)
			}
			return meter.SenderLimits()
		}
		require.True(t, senderLimits(20*time.Millisecond, time.Millisecond))
		require.False(t, senderLimits(time.Millisecond, 20*time.Millisecond))
		require.False(t, senderLimits(time.Millisecond, 0), "it is too early to tell")
	})
}
