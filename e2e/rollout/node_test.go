//go:build e2e

package rollout

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/larder/larder/internal/rig"
)

const spegelPort = "30020"

// node has no programs but containerd until they are started.
type node struct {
	host
	images                    cri.ImageServiceClient
	containerd, spegel, agent program
}

const containerdConfig = `version = 3
root = "%[1]s/root"
state = "%[1]s/state"
imports = []
disabled_plugins = ["io.containerd.nri.v1.nri", "io.containerd.internal.v1.opt"]
[grpc]
  address = "%[1]s/containerd.sock"
[plugins."io.containerd.cri.v1.images".registry]
  config_path = "%[1]s/certs.d"
[plugins."io.containerd.cri.v1.runtime".cni]
  conf_dir = "%[1]s/cni"
`

func newNode(t testing.TB, number, mbits int) *node {
	n := &node{host: newHost(t, fmt.Sprintf("node%d", number), fmt.Sprintf("10.200.0.%d", 10+number), mbits)}
	n.containerd = n.start("containerd", "containerd", "--config", rig.File(t, fmt.Sprintf(containerdConfig, n.dir)))
	rig.Eventually(t, "containerd listens", func() bool {
		_, err := os.Stat(n.socket())
		return err == nil
	})
	conn, err := grpc.NewClient("unix://"+n.socket(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	n.images = cri.NewImageServiceClient(conn)
	return n
}

func (n *node) socket() string        { return n.dir + "/containerd.sock" }
func (n *node) hostsDir() string      { return n.dir + "/certs.d" }
func (n *node) spegelAddress() string { return n.address + ":" + spegelPort }

// hostsFile is empty if the registry has none.
func (n *node) hostsFile(registry string) string {
	content, _ := os.ReadFile(n.hostsDir() + "/" + registry + "/hosts.toml")
	return string(content)
}

// configureSpegel does what the init container of Spegel's chart does at each start.
func (n *node) configureSpegel(args ...string) {
	command := []string{"spegel", "configuration", "--containerd-registry-config-path", n.hostsDir()}
	command = append(command, "--mirror-targets", "http://"+n.spegelAddress())
	run(n.t, append(command, args...)...)
}

// startSpegel leaves all that concerns lookups at Spegel's defaults.
func (n *node) startSpegel(args ...string) {
	n.spegel = n.start("spegel", append([]string{"spegel", "registry",
		"--containerd-sock", n.socket(),
		"--containerd-content-path", n.dir + "/root/io.containerd.content.v1.content",
		"--containerd-registry-config-path", n.hostsDir(),
		"--data-dir", n.dir,
		"--registry-addr", ":" + spegelPort,
		"--bootstrap-kind", "dns", "--dns-bootstrap-domain", "spegel.test",
	}, args...)...)
}

// uninstallSpegel does what the post-delete hook of Spegel's chart does.
func (n *node) uninstallSpegel() {
	n.spegel.end(syscall.SIGKILL)
	cleanup := n.start("cleanup", "spegel", "cleanup", "--addr", ":8080", "--containerd-registry-config-path", n.hostsDir())
	n.awaitAnswer("http://" + n.address + ":8080/readyz")
	cleanup.end(syscall.SIGKILL)
}

// awaitBehindSpegel waits until Spegel has peers, and the agent's files name it.
func (n *node) awaitBehindSpegel() {
	n.awaitAnswer("http://" + n.spegelAddress() + "/readyz")
	rig.Eventually(n.t, n.name+" asks Spegel and the mirror", func() bool {
		content := n.hostsFile("upstream.test")
		return strings.Contains(content, n.spegelAddress()) && strings.Contains(content, mirrorURL)
	})
}

func (n *node) signalAll(signal syscall.Signal) {
	for _, p := range []program{n.containerd, n.spegel, n.agent} {
		p.signal(signal)
	}
}

// pull pulls as a kubelet would, and returns how long that took.
func (n *node) pull(reference string) (time.Duration, error) {
	start := time.Now()
	_, err := n.images.PullImage(n.t.Context(), &cri.PullImageRequest{Image: &cri.ImageSpec{Image: reference}})
	return time.Since(start), err
}

func (n *node) has(reference string) bool {
	status, err := n.images.ImageStatus(n.t.Context(), &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: reference}})
	return err == nil && status.GetImage() != nil
}

// remove takes an image off the node, if it has it.
func (n *node) remove(reference string) {
	_, err := n.images.RemoveImage(n.t.Context(), &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: reference}})
	require.NoError(n.t, err)
}
