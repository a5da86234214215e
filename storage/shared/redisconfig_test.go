package shared

import (
	"crypto/tls"
	"path/filepath"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/registrytest"
)

func TestRedisURLs(t *testing.T) {
	for url, want := range map[string]redis.UniversalOptions{
		"redis://one.test": {Addrs: []string{"one.test:6379"}},
		"rediss://me:secret@one.test:7000/3": {
			Addrs:     []string{"one.test:7000"},
			Username:  "me",
			Password:  "secret",
			DB:        3,
			TLSConfig: &tls.Config{MinVersion: tls.VersionTLS12},
		},
		"redis+cluster://one.test:1?addr=two.test:2": {
			Addrs:         []string{"one.test:1", "two.test:2"},
			IsClusterMode: true,
		},
		"redis+sentinel://:outer@one.test:1/2?master_name=main&password=inner": {
			Addrs:            []string{"one.test:1"},
			MasterName:       "main",
			DB:               2,
			Password:         "inner",
			SentinelPassword: "outer",
		},
	} {
		got, err := parseRedisURL(url, discard)
		require.NoError(t, err, url)
		require.Equal(t, want, *got, url)
	}
}

func TestBadRedisSettingsAreRefusedWithoutQuotingThePassword(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	for config, want := range map[RedisConfig]string{
		{URL: "one.test"}:                                     "it must look like",
		{URL: "redis://me:secret@one.test:port"}:              "it must look like",
		{URL: "http://me:secret@one.test"}:                    "invalid URL scheme",
		{URL: "redis+ring://me:secret@one.test"}:              "neither sentinel nor cluster",
		{URL: "redis+cluster://me:secret@one.test?what=1"}:    "unexpected option",
		{URL: "redis+sentinel://me:secret@one.test"}:          "master_name",
		{URL: "redis://one.test", PasswordFile: missing}:      "--redis-password-file",
		{URL: "redis://one.test", CAFile: missing}:            "starts with rediss",
		{URL: "rediss://one.test", CAFile: tempFile(t, "no")}: "PEM certificates",
	} {
		_, err := NewRedis(config, discard)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestRedisWithTLSAndAPasswordFile(t *testing.T) {
	authority, err := registrytest.NewAuthority()
	require.NoError(t, err)
	cert, key, err := authority.Issue("127.0.0.1")
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(cert, key)
	require.NoError(t, err)
	server, err := miniredis.RunTLS(&tls.Config{Certificates: []tls.Certificate{pair}})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	server.RequireAuth("secret")

	config := RedisConfig{URL: "rediss://" + server.Addr(), PasswordFile: tempFile(t, "secret\n")}
	_, err = connect(t, config).Beat(t.Context(), "a", time.Minute)
	require.ErrorContains(t, err, "certificate")

	config.CAFile = tempFile(t, string(authority.PEM()))
	require.Equal(t, []string{"a"}, beat(t, connect(t, config), "a", time.Minute).Members)
}
