package replica

import (
	"context"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/warmers/internal/lists"
)

// startPeer adds a replica that answers a refresh with reply, and counts how often it is asked.
func startPeer[Reply struct{} | refreshReply](t *testing.T, server *miniredis.Miniredis, reply Reply) *atomic.Int64 {
	t.Helper()
	admin := httptest.NewUnstartedServer(nil)
	fleet := joinFleet(t, server, "http://"+admin.Listener.Addr().String())
	asked := new(atomic.Int64)
	peers.Answer(fleet, peers.Call[lists.Key, Reply]("restart"), func(context.Context, lists.Key) (Reply, error) {
		asked.Add(1)
		return reply, nil
	})
	admin.Config.Handler = fleet
	admin.Start()
	t.Cleanup(admin.Close)
	return asked
}

func TestRefreshIsRepeatedOnlyForEarlierReleasesThatMayFollowEachOther(t *testing.T) {
	for name, c := range map[string]struct{ earlierReleases, timesAsked int }{
		"one alone": {earlierReleases: 1, timesAsked: 1},
		"two":       {earlierReleases: 2, timesAsked: 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := miniredis.RunT(t)
			current := startPeer(t, server, refreshReply{KnowsRequests: true})
			var earlier []*atomic.Int64
			for range c.earlierReleases {
				earlier = append(earlier, startPeer(t, server, struct{}{}))
			}

			newMember(t, server).set.Refresh(t.Context(), base, "request")

			require.EqualValues(t, 1, current.Load())
			for _, asked := range earlier {
				require.EqualValues(t, c.timesAsked, asked.Load())
			}
		})
	}
}
