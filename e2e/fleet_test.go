//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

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

var lastPort atomic.Int32

// freePort is below those that the kernel hands out, and nothing else is in this namespace.
func freePort() string { return strconv.Itoa(2500 + int(lastPort.Add(1))) }

func awaitPort(t testing.TB, port string) {
	rig.Eventually(t, "port "+port+" is open", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", "127.0.0.1:"+port)
		return err == nil && conn.Close() == nil
	})
}

// startRedis starts one that keeps nothing on disk.
func startRedis(t testing.TB, port string, args ...string) *rig.Process {
	command := []string{"redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", t.TempDir()}
	p := rig.Start(t, append(command, args...)...)
	rig.Eventually(t, "Redis is ready", func() bool { return strings.Contains(p.Output.String(), "Ready to accept") })
	return p
}

// startS3 returns the flag for an empty bucket, and the URL of its files.
func startS3(t testing.TB) (s3 *rig.Process, flag string, files rig.Client) {
	master, volume, filer, port := freePort(), freePort(), freePort(), freePort()
	config := rig.File(t, `{"identities": [{
		"name": "larder",
		"credentials": [{"accessKey": "larder", "secretKey": "larder-secret"}],
		"actions": ["Admin", "Read", "Write", "List"]
	}]}`)
	s3 = rig.Start(t, "weed", "server", "-dir", t.TempDir(), "-ip", "127.0.0.1", "-ip.bind", "127.0.0.1",
		"-master.telemetry=false", "-master.volumeSizeLimitMB", "256", "-volume.max", "32", "-volume.minFreeSpace", "0",
		"-master.port", master, "-volume.port", volume, "-filer.port", filer,
		"-s3", "-s3.port", port, "-s3.config", config, "-s3.port.iceberg", "0")
	awaitPort(t, port)
	files = rig.NewClient(t, "http://127.0.0.1:"+filer+"/buckets/cache")
	rig.Eventually(t, "the bucket is made", func() bool {
		return files.Open(http.MethodPut, "/first", strings.Repeat("x", 1<<16)).Finish().Status < 300
	})
	return s3, "--object-store=s3://cache/larder?endpoint=http://127.0.0.1:" + port, files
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
