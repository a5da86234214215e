package shared

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// redisLayouts are URLs to which an option can be added. Tests only parse them.
var redisLayouts = []string{
	"rediss://:secret@one.test?",
	"rediss+cluster://:secret@one.test?",
	"rediss+sentinel://:secret@one.test?master_name=main&password=secret&",
}

// parseAndLog returns the options for a URL, and what was logged about it.
func parseAndLog(t *testing.T, url string) (*redis.UniversalOptions, string) {
	t.Helper()
	var logs strings.Builder
	options, err := RedisConfig{URL: url}.clientOptions(slog.New(slog.NewTextHandler(&logs, nil)))
	require.NoError(t, err, url)
	require.NotContains(t, logs.String(), "secret")
	return options, logs.String()
}

func TestRedisPoolOptionsApplyInEveryLayout(t *testing.T) {
	for _, url := range redisLayouts {
		want, _ := parseAndLog(t, url)
		want.PoolSize = 7
		want.PipelinePoolSize = -1
		want.PoolFIFO = true
		want.MinIdleConns = 1
		want.MaxIdleConns = 2
		want.MaxConcurrentDials = 3
		want.ConnMaxIdleTime = time.Minute
		want.ConnMaxLifetime = time.Hour
		want.ConnMaxLifetimeJitter = time.Second
		want.ConnMaxLifetimeReapInterval = 5 * time.Second
		want.AuthEmptyPassword = true

		got, logs := parseAndLog(t, url+"pool_size=1&pool_size=7&pool_fifo=true&min_idle_conns=1&max_idle_conns=2"+
			"&max_concurrent_dials=3&conn_max_idle_time=1m&conn_max_lifetime=1h&conn_max_lifetime_jitter=1s"+
			"&conn_max_lifetime_reap_interval=5&auth_empty_password=true")
		require.Equal(t, want, got, url)
		require.Empty(t, logs, url)
	}
}

func TestIgnoredRedisOptionsAreNamedAndChangeNothing(t *testing.T) {
	for option, reason := range map[string]string{
		"dial_timeout=0":                "400ms for a pull and 3s for an edit",
		"read_timeout=-2":               "its own deadlines",
		"write_timeout=1h":              "its own deadlines",
		"context_timeout_enabled=false": "its own deadlines",
		"max_retries=100":               "its own retries",
		"skip_verify=true":              "--redis-ca",
		"protocol=3":                    "RESP2",
		"max_active_conns=1":            "use pool_size",
		"read_buffer_size=1":            "no tuning",
		"pool_size=2000000000":          "from 0 to 10000",
		"min_idle_conns=-1":             "from 0 to 10000",
		"pool_size=5;max_retries=1":     "cannot be read",
	} {
		name, _, _ := strings.Cut(option, "=")
		for _, url := range redisLayouts {
			want, _ := parseAndLog(t, url)
			got, logs := parseAndLog(t, url+option)
			require.Equal(t, want, got, url+option)
			require.Contains(t, logs, "option="+name+" ")
			require.Contains(t, logs, reason)
		}
	}
}

func TestIgnoredPartsOfOneRedisLayoutAreNamed(t *testing.T) {
	for url, want := range map[string]string{
		"redis+cluster://one.test/3":                                       "option=db ",
		"redis+cluster://one.test?read_only=true":                          "option=read_only ",
		"redis+sentinel://one.test?master_name=main&route_randomly=true":   "option=route_randomly ",
		"redis+sentinel://one.test?master_name=main&password=secret%":      "option=password ",
		"redis+sentinel://one.test?master_name=main&password=a&secret%=zz": `option="number 3"`,
	} {
		_, logs := parseAndLog(t, url)
		require.Contains(t, logs, want)
	}
	_, logs := parseAndLog(t, "redis+cluster://one.test/0")
	require.Empty(t, logs)
}

func TestRedisConnectionsHaveTheClientName(t *testing.T) {
	client := connect(t, RedisConfig{URL: "redis://" + miniredis.RunT(t).Addr() + "?client_name=mirror"})
	name, err := client.client.ClientGetName(t.Context()).Result()
	require.NoError(t, err)
	require.Equal(t, "mirror", name)
}

func TestRedisWorksWhenItRefusesTheClientName(t *testing.T) {
	var logs strings.Builder
	config := RedisConfig{URL: "redis://" + miniredis.RunT(t).Addr() + "?client_name=two+words"}
	client, err := NewRedis(config, slog.New(slog.NewTextHandler(&logs, nil)))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })

	require.Equal(t, []string{"a"}, beat(t, client, "a", time.Minute).Members)
	require.Contains(t, logs.String(), "option=client_name ")
}
