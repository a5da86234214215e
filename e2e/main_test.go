//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/servers"
)

const (
	insideVariable = "E2E_INSIDE"
	// hostNames resolve to loopback inside the namespaces.
	hostNames = "localhost one.test two.test"
)

// needs maps each program to where it comes from.
var needs = map[string]string{
	"larder": "make build", "conformance": "make e2e builds it", "larder-released": "make e2e builds it",
	"containerd": "containerd", "ctr": "containerd", "runc": "runc", "busybox": "busybox-static",
	"skopeo": "skopeo", "podman": "podman", "helm": "helm", "ip": "iproute2", "unshare": "util-linux",
	"redis-server": "redis-server", "redis-cli": "redis-tools", "weed": "seaweedfs", "haproxy": "haproxy",
	"ollama": "ollama", "chromium": "chromium", "promtool": "prometheus", "cosign": "cosign",
	"azurite-blob": "make e2e installs it with npm", "node": "Node.js 22", "fake-gcs-server": "make e2e builds it",
	"buildah": "buildah", "goreleaser": "goreleaser", "syft": "syft",
	"crane": "make e2e builds it", "curl": "curl", "git": "git", "go": "Go", "make": "make",
}

func TestMain(m *testing.M) {
	prepare := enterNamespaces
	if os.Getenv(insideVariable) != "" {
		prepare = furnishNamespaces
	}
	if err := prepare(); err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		os.Exit(1)
	}
	if os.Getenv(insideVariable) != "" {
		m.Run()
	}
}

// enterNamespaces runs the tests again under a new pid 1, whose end takes every
// process, mount and link with it.
func enterNamespaces() (missing error) {
	if os.Geteuid() != 0 {
		missing = errors.New("these tests need root")
	}
	for program, source := range needs {
		if _, err := exec.LookPath(program); err != nil {
			missing = errors.Join(missing, fmt.Errorf("%s is missing (%s)", program, source))
		}
	}
	if missing != nil {
		return missing
	}
	home, err := os.MkdirTemp("", "e2e")
	if err != nil {
		return err
	}
	// The shell stays as pid 1, to reap orphans.
	args := []string{"--mount", "--net", "--pid", "--kill-child", "--mount-proc", "sh", "-c", `"$@"; exit $?`, "sh"}
	args = append(args, os.Args...)
	cmd := exec.CommandContext(context.Background(), "unshare", args...)
	cmd.Env = []string{
		insideVariable + "=1", "PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + home,
		"AWS_ACCESS_KEY_ID=larder", "AWS_SECRET_ACCESS_KEY=larder-secret", "AWS_EC2_METADATA_DISABLED=true",
		"AZURE_STORAGE_KEY=" + servers.AzureKey,
	}
	caches, err := exec.CommandContext(context.Background(), "go", "env", "GOMODCACHE", "GOCACHE").Output()
	if err != nil {
		return err
	}
	modules, builds, _ := strings.Cut(strings.TrimSpace(string(caches)), "\n")
	cmd.Env = append(cmd.Env, "GOMODCACHE="+modules, "GOCACHE="+builds)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	return errors.Join(cmd.Run(), os.RemoveAll(home))
}

func furnishNamespaces() error {
	hosts := filepath.Join(os.Getenv("HOME"), "hosts")
	if err := os.WriteFile(hosts, []byte("127.0.0.1 "+hostNames+"\n"), 0o644); err != nil {
		return err
	}
	script := `ip link set lo up && mount --bind "$1" /etc/hosts && ` +
		`mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /var/lib`
	if out, err := exec.CommandContext(context.Background(), "sh", "-c", script, "sh", hosts).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return trustNewAuthority()
}

func try(t testing.TB, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput()
	return string(out), err
}

func run(t testing.TB, command ...string) string {
	t.Helper()
	out, err := try(t, command...)
	require.NoError(t, err, "%s\n%s", strings.Join(command, " "), out)
	return out
}
