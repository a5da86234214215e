package setting

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSettingsAreFlagsUntilTheChartIsInUse(t *testing.T) {
	t.Cleanup(func() { inChart.Store(false) })
	cause := errors.New("--redis-ca needs a --redis-url; see --help, and a--redis-url")
	flags := []string{"redis-ca", "redis-url"}
	require.Equal(t, "--max-size", Name("--max-size"))
	require.EqualError(t, Reword(cause, flags), cause.Error())

	UseChartValues()
	require.Equal(t, "config.max-size", Name("--max-size"))
	require.Equal(t, "clientCredentials", Name("--client-credentials"))
	require.EqualError(t, Reword(cause, flags), "config.redis-ca needs a redis.url; see --help, and a--redis-url")
	require.ErrorIs(t, Reword(cause, flags), cause)
}
