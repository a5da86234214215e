package shared

import (
	"crypto/tls"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	resp "github.com/alicebob/miniredis/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/registrytest"
)

func newAuthority(t *testing.T) *registrytest.Authority {
	authority, err := registrytest.NewAuthority()
	require.NoError(t, err)
	return authority
}

// startTLSRedis returns a server on 127.0.0.1 with a certificate for host.
func startTLSRedis(t *testing.T, authority *registrytest.Authority, host string) *miniredis.Miniredis {
	cert, key, err := authority.Issue(host)
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(cert, key)
	require.NoError(t, err)
	server, err := miniredis.RunTLS(&tls.Config{Certificates: []tls.Certificate{pair}})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return server
}

func TestRedisClusterThatAnnouncesAnAddress(t *testing.T) {
	authority := newAuthority(t)
	server := startTLSRedis(t, authority, "localhost")
	// The mock announces its address only in CLUSTER SLOTS, which the client tries second.
	server.Server().SetPreHook(func(peer *resp.Peer, command string, args ...string) bool {
		if command != "CLUSTER" || args[0] != "shards" {
			return false
		}
		peer.WriteError("ERR unknown subcommand")
		return true
	})
	config := RedisConfig{URL: "rediss+cluster://localhost:" + server.Port(), CAFile: tempFile(t, string(authority.PEM()))}
	require.Equal(t, []string{"a"}, beat(t, connect(t, config), "a", time.Minute).Members)

	config.URL += "?tls_verify_node_host=true"
	_, err := connect(t, config).Beat(t.Context(), "a", time.Minute)
	require.ErrorContains(t, err, "cannot validate certificate for 127.0.0.1")
}

func TestRedisCertificatesThatAreAccepted(t *testing.T) {
	trusted, stranger := newAuthority(t), newAuthority(t)
	for name, test := range map[string]struct {
		issuer                      *registrytest.Authority
		certified, dialled, failure string
	}{
		"the address":              {trusted, "127.0.0.1", "127.0.0.1", ""},
		"the URL's first host":     {trusted, "one.redis.test", "127.0.0.1", ""},
		"the URL's second host":    {trusted, "localhost", "127.0.0.1", ""},
		"a wildcard":               {trusted, "*.redis.test", "127.0.0.1", ""},
		"another host":             {trusted, "two.redis.test", "127.0.0.1", "cannot validate certificate"},
		"another address":          {trusted, "127.0.0.2", "127.0.0.1", "not 127.0.0.1"},
		"another CA for the host":  {stranger, "one.redis.test", "127.0.0.1", "unknown authority"},
		"another CA for an IP":     {stranger, "127.0.0.1", "127.0.0.1", "unknown authority"},
		"one URL host for another": {trusted, "one.redis.test", "localhost", "not localhost"},
	} {
		t.Run(name, func(t *testing.T) {
			trust := redisTrust{
				base:     &tls.Config{RootCAs: trusted.Pool()},
				urlHosts: []string{"one.redis.test", "localhost"},
			}
			server := startTLSRedis(t, test.issuer, test.certified)
			conn, err := trust.dial(t.Context(), "tcp", test.dialled+":"+server.Port())
			if test.failure != "" {
				require.ErrorContains(t, err, test.failure)
				return
			}
			require.NoError(t, err)
			require.NoError(t, conn.Close())
		})
	}
}
