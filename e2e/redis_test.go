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
