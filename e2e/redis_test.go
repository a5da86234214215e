//go:build e2e

package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

// startSentinel starts one that watches the master named main.
func startSentinel(t *testing.T, masterPort string, settings ...string) {
	config := "bind 127.0.0.1\nsentinel monitor main 127.0.0.1 " + masterPort + " 1\n" + strings.Join(settings, "\n")
	sentinel := rig.Start(t, "redis-server", rig.File(t, config+"\n"), "--sentinel")
	rig.Eventually(t, "the Sentinel is ready", func() bool { return strings.Contains(sentinel.Output.String(), "+monitor") })
}

// requireSharedList starts two replicas, and has one of them learn a list from the other.
func requireSharedList(t *testing.T, args ...string) *fleet {
	f := startFleet(t, registrytest.Options{}, 2, args...)
	f.up.AddImage("app", "v1", 1000)
	require.Equal(t, http.StatusCreated, f.replicas[0].edit(http.MethodPut, "warmlists/base", "up.test/app:v1"))
	f.replicas[1].requireReady("base")
	return f
}

// requireRedisFailure starts a replica that must fail to use Redis for the given cause.
func requireRedisFailure(t *testing.T, cause string, args ...string) {
	r := rig.Serve(t, rig.ServeCommand(t.TempDir(), args...))
	rig.Eventually(t, "the log has the cause", func() bool { return strings.Contains(r.Output.String(), cause) })
	require.Zero(t, r.Metric("larder_redis_up"))
	require.NotContains(t, r.Output.String(), "s3cret")
}

func TestSentinelWithAPasswordFile(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ setting, login, failure string }{
		"the same password": {setting: "requirepass s3cret"},
		"no password":       {},
		"a password in the URL": {
			setting: "requirepass other-s3cret",
			login:   ":other-s3cret@",
		},
		"a user in the URL": {
			setting: "user default on >other-s3cret +@all &*\nuser larder on >s3cret +@all &*",
			login:   "larder@",
		},
		"a wrong password in the URL": {
			setting: "requirepass s3cret",
			login:   ":other-s3cret@",
			failure: "WRONGPASS",
		},
		"another password": {
			setting: "requirepass other-s3cret",
			failure: "WRONGPASS",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			master, sentinel := freePort(), freePort()
			startRedis(t, master, "--requirepass", "s3cret")
			startSentinel(t, master, "port "+sentinel, "sentinel auth-pass main s3cret", test.setting)
			args := []string{
				"--redis-url=redis+sentinel://" + test.login + "127.0.0.1:" + sentinel + "?master_name=main",
				"--redis-password-file=" + rig.File(t, "s3cret\n"),
			}
			if test.failure != "" {
				requireRedisFailure(t, test.failure, args...)
				return
			}
			requireSharedList(t, args...)
		})
	}
}

func TestFailoverIsFollowedThroughASentinelWithAPassword(t *testing.T) {
	t.Parallel()
	master, standby, sentinel := freePort(), freePort(), freePort()
	cli := func(port string, command ...string) string {
		return run(t, append([]string{"redis-cli", "--no-auth-warning", "-a", "s3cret", "-p", port}, command...)...)
	}
	startRedis(t, master, "--requirepass", "s3cret", "--repl-diskless-sync-delay", "0")
	startRedis(t, standby, "--requirepass", "s3cret", "--masterauth", "s3cret", "--replicaof", "127.0.0.1", master)
	rig.Eventually(t, "the standby has a copy", func() bool { return strings.Contains(cli(standby, "role"), "connected") })
	startSentinel(t, master, "port "+sentinel, "sentinel auth-pass main s3cret", "requirepass s3cret")
	f := requireSharedList(t,
		"--redis-url=redis+sentinel://127.0.0.1:"+sentinel+"?master_name=main&client_name=mirror",
		"--redis-password-file="+rig.File(t, "s3cret\n"))
	require.Regexp(t, `name=mirror .* sub=2 `, cli(sentinel, "client", "list"), "Larder listens for failovers")

	rig.Eventually(t, "a failover starts", func() bool {
		return strings.HasPrefix(cli(sentinel, "sentinel", "failover", "main"), "OK")
	})
	rig.Eventually(t, "Larder uses the new master", func() bool {
		return strings.Contains(cli(standby, "client", "list"), "name=mirror")
	})
	f.awaitMembers(f.replicas...)
}

// tlsSettings have a server listen with TLS only, and with a certificate for one host.
func tlsSettings(t *testing.T, port, host string) []string {
	cert, key, err := authority.Issue(host)
	require.NoError(t, err)
	return []string{
		"port 0",
		"tls-port " + port,
		"tls-cert-file " + rig.File(t, string(cert)),
		"tls-key-file " + rig.File(t, string(key)),
		"tls-ca-cert-file " + rig.File(t, string(authority.PEM())),
		"tls-auth-clients no",
		"tls-replication yes",
	}
}

// startTLSRedis returns the port of a server that has a certificate for one host.
func startTLSRedis(t *testing.T, host string, settings ...string) string {
	port := freePort()
	settings = append(settings, tlsSettings(t, port, host)...)
	startRedis(t, "0", "--include", rig.File(t, strings.Join(settings, "\n")+"\n"))
	return port
}

// startTLSCluster returns a URL that names localhost. That node has no slots, and announces the other by its address.
func startTLSCluster(t *testing.T, announcedHost string) string {
	// The client would replace an announced loopback address by any host of the URL other than localhost.
	settings := []string{"cluster-enabled yes", "tls-cluster yes", "cluster-announce-ip 127.0.0.1"}
	seed := startTLSRedis(t, "localhost", settings...)
	shard := startTLSRedis(t, announcedHost, settings...)
	cli := func(port string, command ...string) string {
		ca := rig.File(t, string(authority.PEM()))
		return run(t, append([]string{"redis-cli", "--tls", "--cacert", ca, "-p", port}, command...)...)
	}
	cli(shard, "cluster", "addslotsrange", "0", "16383")
	cli(seed, "cluster", "meet", "127.0.0.1", shard)
	for _, port := range []string{seed, shard} {
		rig.Eventually(t, "the cluster is formed", func() bool {
			return strings.Contains(cli(port, "cluster", "info"), "cluster_state:ok")
		})
	}
	return "rediss+cluster://localhost:" + seed + "?pool_size=4"
}

// startTLSSentinel returns a URL that names localhost. The Sentinel announces the master by its address.
func startTLSSentinel(t *testing.T, announcedHost string) string {
	port := freePort()
	startSentinel(t, startTLSRedis(t, announcedHost), tlsSettings(t, port, "localhost")...)
	return "rediss+sentinel://localhost:" + port + "?master_name=main"
}

func TestTLSRedisThatAnnouncesAddresses(t *testing.T) {
	t.Parallel()
	for layout, start := range map[string]func(*testing.T, string) string{
		"cluster":  startTLSCluster,
		"sentinel": startTLSSentinel,
	} {
		t.Run(layout+" with a certificate for the URL's host", func(t *testing.T) {
			t.Parallel()
			requireSharedList(t, "--redis-url="+start(t, "localhost"))
		})
		t.Run(layout+" with a certificate for the address", func(t *testing.T) {
			t.Parallel()
			requireSharedList(t, "--redis-url="+start(t, "127.0.0.1"))
		})
		t.Run(layout+" with a certificate for another host", func(t *testing.T) {
			t.Parallel()
			url := start(t, "two.test") + "&skip_verify=true"
			requireRedisFailure(t, "x509: cannot validate certificate for 127.0.0.1", "--redis-url="+url)
		})
	}
}
