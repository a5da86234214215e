//go:build e2e

package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
)

// node is one of the bed's, by its number.
type node int

// node1 is always there. A test that needs more has them join.
const node1, node2, node3 node = 1, 2, 3

func (n node) name() string      { return fmt.Sprintf("node%d", n) }
func (n node) configDir() string { return bed + "/" + n.name() + "/etc" }
func (n node) hostsDir() string  { return n.configDir() + "/certs.d" }

func (n node) command(args ...string) []string {
	return append([]string{"./cluster.sh", "on", n.name()}, args...)
}

func (n node) ctr(t testing.TB, args ...string) string {
	t.Helper()
	return run(t, append(n.command("ctr", "-n", "k8s.io"), args...)...)
}

// join starts the node, which leaves again when the test ends.
func (n node) join(t testing.TB) {
	run(t, "./cluster.sh", "join", n.name())
	t.Cleanup(func() { n.leave(t) })
}

func (n node) leave(t testing.TB) {
	if _, err := os.Stat(n.configDir()); err == nil {
		run(t, "./cluster.sh", "leave", n.name())
	}
}

// socket is containerd's, as seen from outside the node.
func (n node) socket(t testing.TB) string {
	unshare, err := os.ReadFile(bed + "/pid/" + n.name())
	require.NoError(t, err)
	first := strings.TrimSpace(run(t, "pgrep", "-P", strings.TrimSpace(string(unshare))))
	return "/proc/" + first + "/root/run/containerd/containerd.sock"
}

// wipe removes an image from the node, with its layers.
func (n node) wipe(t testing.TB, i image) {
	for line := range strings.Lines(n.ctr(t, "images", "ls")) {
		if strings.Contains(line, string(i.digest)) {
			n.ctr(t, "images", "rm", "--sync", strings.Fields(line)[0])
		}
	}
	rig.Eventually(t, "the node has nothing of the image", func() bool {
		return !strings.Contains(n.ctr(t, "content", "ls", "-q"), string(i.layer.Digest))
	})
}

func (n node) awaitAgent(t testing.TB, state string) {
	t.Helper()
	metrics := fmt.Sprintf("http://10.200.0.1%d:5003/metrics", n)
	eventually(t, fmt.Sprintf("larder_node_state{state=%q} 1", state), "busybox", "wget", "-qO-", metrics)
}
