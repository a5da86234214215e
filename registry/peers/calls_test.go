package peers_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/peers"
)

func TestReplicaThatLacksACallIsNotFailing(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})

	_, err := peers.Call[string, string]("newer").Ask(t.Context(), a.Fleet, b.Self, longTimeout, "question")

	require.ErrorIs(t, err, peers.ErrUnknownCall)
	require.Equal(t, []string{b.Self}, a.Answering())
	require.NotContains(t, a.logs.String(), "a replica cannot be used")
}
