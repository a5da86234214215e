//go:build e2e

package e2e

import (
	"crypto/rand"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
)

// node is a real containerd that starts with no images.
type node struct {
	t                testing.TB
	socket, hostsDir string
}

// startNode configures the node only through larder hosts, which gets args.
func startNode(t testing.TB, args ...string) node {
	dir := "/run/" + rand.Text() // Short, because it holds sockets.
	n := node{t: t, socket: dir + "/sock", hostsDir: dir + "/certs.d"}
	run(t, append([]string{"larder", "hosts", "--no-built-in-upstreams", "--dir", n.hostsDir}, args...)...)
	config := rig.File(t, fmt.Sprintf(`version = 2
root = %q
state = "%s/state"
imports = []
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
grpc.address = %q
`, t.TempDir(), dir, n.socket))
	rig.Start(t, "containerd", "--config", config)
	rig.Eventually(t, "containerd answers", func() bool {
		_, err := n.ctr("version")
		return err == nil
	})
	return n
}

func (n node) ctr(args ...string) (string, error) {
	return try(n.t, append([]string{"ctr", "--address", n.socket}, args...)...)
}

func (n node) pull(reference string, args ...string) (string, error) {
	return n.ctr(append(append([]string{"images", "pull", "--hosts-dir", n.hostsDir}, args...), reference)...)
}

// pullAndRun requires that reference is the image, and runs.
func (n node) pullAndRun(reference string, want image, pullArgs ...string) {
	n.t.Helper()
	out, err := n.pull(reference, pullArgs...)
	require.NoError(n.t, err, out)
	out, err = n.ctr("run", "--rm", "--cgroup", "", reference, rand.Text())
	require.NoError(n.t, err, out)
	require.Contains(n.t, out, want.name+" on "+runtime.GOARCH)
}

const thisPlatform = "linux/" + runtime.GOARCH
