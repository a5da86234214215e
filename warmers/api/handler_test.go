package api

import (
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/warmers"
)

func TestDependenciesDefaultToTheWarmers(t *testing.T) {
	r := rig.New(t, rig.Options{MaxSize: 1 << 20})
	warmer, err := warmers.New(warmers.Config{Mirror: r.Mirror, Store: r.Store, Upstreams: r.Upstreams, Meter: noop.Meter{}})
	require.NoError(t, err)
	defer warmer.Close()
	config := Config{Warmer: warmer, Access: Access{Loopback: true}, Warnings: func() []string { return nil }}
	server := httptest.NewServer(NewHandler(config))
	defer server.Close()

	status, err := Client{Server: server.URL}.Status(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 1<<20, status.Space.Limit)
}
