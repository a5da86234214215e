//go:build e2e

package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/servers"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

const (
	// bedIP has the control plane, and the servers that the tests run.
	bedIP    = "10.200.0.1"
	mirrorIP = "10.96.0.50"
	chart    = "../../deploy/helm/larder"
)

var (
	bed       = os.Getenv("BED")
	authority *registrytest.Authority
	// up is upstream.test, whose "private" is the owner's.
	up *registrytest.Upstream
)

func TestMain(m *testing.M) {
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, "cluster:", err)
		os.Exit(1)
	}
	m.Run()
}

// buildImages needs no registry: the Go image is busybox, with the machine's toolchain and caches mounted.
const buildImages = `set -e
cd "$BED" && mkdir -p root/bin root/tmp && cp "$(command -v busybox)" root/bin/
for name in $(busybox --list); do [ $name = busybox ] || ln -s busybox root/bin/$name; done
tar -cf busybox.tar -C root .
printf 'FROM scratch\nCOPY root/ /\nENTRYPOINT ["/bin/sleep", "2147483647"]\n' >root.pause
printf 'FROM scratch\nCOPY root/ /\nENV PATH=/goroot/bin:/bin GOMODCACHE=/modules GOCACHE=/cache GOPROXY=off\n' >root.go
mkdir context && mv root context/
for name in pause go; do buildah bud -q -f root.$name -t localhost/$name:1 context; done
cd "$OLDPWD/../.."
buildah bud -q --isolation chroot -t localhost/larder:test \
  --build-arg GO_IMAGE=localhost/go:1 --build-arg BASE_IMAGE=scratch \
  -v "$GOROOT:/goroot:ro" -v "$GOMODCACHE:/modules" -v "$GOCACHE:/cache" .
mkdir "$BED/node-images"
for name in pause:1 larder:test; do
  buildah push -q localhost/$name "docker-archive:$BED/node-images/${name%:*}.tar:localhost/$name"
done`

func setUp() (err error) {
	if bed == "" {
		return errors.New("these tests run under cluster.sh: use make e2e-cluster")
	}
	up, authority, err = servers.BedUpstream(bedIP)
	if err != nil {
		return err
	}
	steps := [][]string{{"./cluster.sh", "boot"}, {"bash", "-c", buildImages}, {"./cluster.sh", "join", node1.name()}}
	for _, command := range steps {
		if out, err := exec.CommandContext(context.Background(), command[0], command[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
	}
	return nil
}

// try gives standard output and error together.
func try(input string, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func run(t testing.TB, command ...string) string {
	t.Helper()
	out, err := try("", command...)
	require.NoError(t, err, "%s\n%s", strings.Join(command, " "), out)
	return out
}

// eventually waits until a command's output has the wanted text, and returns it.
func eventually(t testing.TB, want string, command ...string) string {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(300 * time.Millisecond) {
		out, _ := try("", command...)
		if strings.Contains(out, want) {
			return out
		}
		require.True(t, time.Now().Before(deadline), "%s never gave %q:\n%s", strings.Join(command, " "), want, out)
	}
}

var dead = "upstream.test/gone@" + string(oci.DigestOf([]byte("gone")))

func stopUpstream(t testing.TB) (resume func()) {
	up.Stop()
	resume = sync.OnceFunc(func() { require.NoError(t, up.Resume()) })
	t.Cleanup(resume)
	return resume
}

// closePodPorts keeps the control plane, and the tests, from some ports of all pods, as a cloud's firewall does.
func closePodPorts(t testing.TB, match ...string) (open func()) {
	rule := slices.Concat([]string{"OUTPUT", "-p", "tcp", "--syn", "-d", "10.244.0.0/16"}, match, []string{"-j", "REJECT"})
	run(t, append([]string{"iptables", "-A"}, rule...)...)
	open = sync.OnceFunc(func() { run(t, append([]string{"iptables", "-D"}, rule...)...) })
	t.Cleanup(open)
	return open
}

// kubeconfigOf returns the path of a kubeconfig that acts as a user.
func kubeconfigOf(t testing.TB, user string) string {
	config, err := os.ReadFile(os.Getenv("KUBECONFIG"))
	require.NoError(t, err)
	return rig.File(t, strings.Replace(string(config), "user: {", "user: {as: "+user+", ", 1))
}
