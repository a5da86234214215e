//go:build e2e

package rollout

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/servers"
	"github.com/larder/larder/registry/registrytest"
)

// bedIP has the API server and the upstream, on links that are not limited.
const bedIP = "10.200.0.1"

var (
	bed = os.Getenv("BED")
	// up is upstream.test, whose "private" is the owner's.
	up *registrytest.Upstream
)

func TestMain(m *testing.M) {
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, "rollout:", err)
		os.Exit(1)
	}
	m.Run()
}

const bootScript = "../cluster/cluster.sh boot_api && kubectl create namespace larder"

func setUp() (err error) {
	if bed == "" {
		return errors.New("these tests run under cluster.sh: use make e2e-rollout")
	}
	up, _, err = servers.BedUpstream(bedIP)
	if err != nil {
		return err
	}
	if out, err := exec.CommandContext(context.Background(), "bash", "-c", bootScript).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

// run also works in a test's clean-up, when its context has ended.
func run(t testing.TB, command ...string) string {
	t.Helper()
	return runWithInput(t, "", command...)
}

func runWithInput(t testing.TB, input string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", strings.Join(command, " "), out)
	return string(out)
}

// host is a network namespace on the bed's bridge.
type host struct {
	t             testing.TB
	name, address string
	// dir is in memory, and goes with the host.
	dir string
}

func newHost(t testing.TB, name, address string, mbits int) host {
	h := host{t: t, name: name, address: address, dir: "/run/" + name}
	run(t, "sh", "-ec", fmt.Sprintf(`mkdir %[3]s
		ip netns add %[1]s
		ip link add %[1]s master bed0 up type veth peer name eth0 netns %[1]s
		ip -n %[1]s link set lo up
		ip -n %[1]s link set eth0 up
		ip -n %[1]s addr add %[2]s/24 dev eth0
		ip -n %[1]s route replace 10.200.0.0/24 dev eth0 congctl cubic`, name, address, h.dir))
	t.Cleanup(func() {
		run(t, "sh", "-ec", fmt.Sprintf("ip link delete %s; ip netns delete %[1]s; ip neigh flush dev bed0", name))
		require.NoError(t, os.RemoveAll(h.dir))
	})
	h.limitLink(mbits)
	return h
}

// limitLink sets the host's rate in both directions. Its own end has a deep queue,
// since a short one there makes the kernel reset connections.
func (h host) limitLink(mbits int) {
	run(h.t, "sh", "-ec", fmt.Sprintf(`
		tc -n %[1]s qdisc replace dev eth0 root tbf rate %[2]dmbit burst 32k limit 20m
		tc qdisc replace dev %[1]s root tbf rate %[2]dmbit burst 32k latency 50ms`, h.name, mbits))
}

// program runs on a host until it is ended, or the test is.
type program struct {
	process *os.Process
	wait    func()
}

func (h host) start(name string, command ...string) program {
	path := filepath.Join(bed, "log", h.name+"-"+name)
	log, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	require.NoError(h.t, err)
	cmd := exec.CommandContext(h.t.Context(), "ip", append([]string{"netns", "exec", h.name}, command...)...)
	cmd.Stdout = log
	cmd.Stderr = log
	require.NoError(h.t, errors.Join(cmd.Start(), log.Close()))

	p := program{process: cmd.Process, wait: sync.OnceFunc(func() { _ = cmd.Wait() })} // A signal has ended it.
	h.t.Cleanup(func() {
		p.wait()
		if h.t.Failed() {
			h.t.Log(path, run(h.t, "tail", "-n", "5", path))
		}
	})
	return p
}

func (p program) signal(signal syscall.Signal) { _ = p.process.Signal(signal) } // It may have ended.

// end waits until the signal has ended the program.
func (p program) end(signal syscall.Signal) {
	p.signal(signal)
	p.wait()
}
