package shared

import (
	"crypto/tls"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	resp "github.com/alicebob/miniredis/v2/server"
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
		{URL: "redis://me:123/secret@one.test"}:               "percent-encoded",
		{URL: "redis://me:123?secret@one.test"}:               "percent-encoded",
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

// startSentinel returns the address of a Sentinel that names master. Like Redis 5 it has no HELLO,
// and so refuses a password if it needs none.
func startSentinel(t *testing.T, master *miniredis.Miniredis, password string) string {
	sentinel, err := resp.NewServer("127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(sentinel.Close)
	sentinel.SetPreHook(func(peer *resp.Peer, command string, args ...string) bool {
		switch {
		case command == "AUTH" && password != "" && strings.Join(args, " ") == password:
			peer.Ctx = "logged in"
			peer.WriteOK()
		case command == "AUTH":
			peer.WriteError("ERR invalid password")
		case password != "" && peer.Ctx == nil:
			peer.WriteError("NOAUTH Authentication required.")
		case command == "SENTINEL" && args[0] == "get-master-addr-by-name":
			peer.WriteStrings([]string{master.Host(), master.Port()})
		default:
			peer.WriteError("ERR unknown command")
		}
		return true
	})
	return sentinel.Addr().String()
}

func TestSentinelWithAPasswordFile(t *testing.T) {
	for name, test := range map[string]struct{ needs, login, failure string }{
		"the same password":           {needs: "secret"},
		"no password":                 {},
		"a password in the URL":       {needs: "other", login: ":other@"},
		"a user in the URL":           {needs: "me secret", login: "me@"},
		"a wrong password in the URL": {needs: "secret", login: ":other@", failure: "invalid password"},
		"another password":            {needs: "other", failure: "invalid password"},
	} {
		t.Run(name, func(t *testing.T) {
			master := miniredis.RunT(t)
			master.RequireAuth("secret")
			client := connect(t, RedisConfig{
				URL:          "redis+sentinel://" + test.login + startSentinel(t, master, test.needs) + "?master_name=main",
				PasswordFile: tempFile(t, "secret\n"),
			})
			_, err := client.Beat(t.Context(), "a", time.Minute)
			if test.failure != "" {
				require.ErrorContains(t, err, test.failure)
				return
			}
			require.NoError(t, err)
		})
	}
}
