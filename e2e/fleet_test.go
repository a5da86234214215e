//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/servers"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

const mib = 1 << 20

type (
	fault = registrytest.Fault
	match = registrytest.Match
)

const loopback = "127.0.0.1"

var freePort = servers.FreePort

func awaitPort(t testing.TB, port string) { servers.AwaitPort(t, loopback, port) }

func startRedis(t testing.TB, port string, args ...string) *rig.Process {
	return servers.Redis(t, loopback, port, args...)
}

// startS3 returns the flag for an empty bucket, and the URL of its files.
func startS3(t testing.TB) (s3 *rig.Process, flag string, files rig.Client) {
	s3, url, files := servers.S3(t, loopback)
	return s3, "--object-store=" + url, files
}

// fleet is some replicas with one Redis and one upstream.
type fleet struct {
	t         testing.TB
	up        *registrytest.Upstream
	redis     *rig.Process
	redisPort string
	args      []string
	replicas  []*replica
}

type replica struct {
	*rig.Larder
	t       testing.TB
	dir     string
	command []string
}

func startFleet(t testing.TB, options registrytest.Options, n int, args ...string) *fleet {
	f := &fleet{t: t, up: rig.Upstream(t, options), redisPort: freePort()}
	f.redis = startRedis(t, f.redisPort)
	f.args = append([]string{
		"--upstream=up.test=" + f.up.URL,
		"--default-upstream=up.test",
		"--redis-url=redis://127.0.0.1:" + f.redisPort,
	}, args...)
	for range n {
		f.add()
	}
	f.awaitMembers(f.replicas...)
	return f
}

// newReplica returns one that has not been started.
func (f *fleet) newReplica(args ...string) *replica {
	r := &replica{t: f.t, dir: f.t.TempDir()}
	listeners := []string{"--listen=127.0.0.1:" + freePort(), "--admin-listen=127.0.0.1:" + freePort()}
	r.command = rig.ServeCommand(r.dir, slices.Concat(f.args, listeners, args)...)
	return r
}

func (f *fleet) add(args ...string) *replica {
	r := f.newReplica(args...).start()
	f.replicas = append(f.replicas, r)
	return r
}

func (f *fleet) awaitMembers(replicas ...*replica) {
	for _, r := range replicas {
		rig.Eventually(f.t, "the replicas see each other", func() bool {
			return r.Metric("larder_replicas") == float64(len(replicas)) && r.Metric("larder_redis_up") == 1
		})
	}
}

func (r *replica) start(args ...string) *replica {
	r.Larder = rig.Serve(r.t, slices.Concat(r.command, args))
	return r
}

func signal(t testing.TB, p *rig.Process, s syscall.Signal) {
	require.NoError(t, p.Cmd.Process.Signal(s))
}

func (r *replica) edit(method, path, body string, headers ...string) int {
	return r.Admin.Open(method, api.Prefix+path, body, headers...).Finish().Status
}

// list is zero if there is none.
func (r *replica) list(nameAndQuery string) (status warmers.Status) {
	_ = json.Unmarshal(r.Admin.Get(api.Prefix+"warmlists/"+nameAndQuery).Body, &status)
	return status
}

func (r *replica) requireReady(name string) {
	r.t.Helper()
	status := r.list(name + "?wait=30s")
	require.Equal(r.t, warmers.Ready, status.State, fmt.Sprintf("%+v", status))
}

// tokenFor logs in as containerd does.
func (r *replica) tokenFor(repo, user, password string) string {
	var reply struct{ Token string }
	form := fmt.Sprintf("username=%s&password=%s&scope=repository:%s:pull", user, password, repo)
	answer := r.Open(http.MethodPost, "/token", form, "Content-Type", "application/x-www-form-urlencoded").Finish()
	_ = json.Unmarshal(answer.Body, &reply)
	return "Bearer " + reply.Token
}
