//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

// releaseScript does what the release workflow does, but for its last step, which needs GitHub.
const releaseScript = `set -e
checkout=$1 registry=$2 user=$3 password=$4
git -c safe.directory='*' clone -q --no-tags "file://$checkout" clone
git -C clone tag v9.9.9
echo "$password" | buildah login --username "$user" --password-stdin "$registry"
echo "$password" | helm registry login --username "$user" --password-stdin "$registry"
make -C clone release VERSION=v9.9.9 REGISTRY="$registry/team" PLATFORMS='linux/amd64 linux/arm64' \
  BUILDAH_FLAGS='--build-arg BASE_IMAGE=scratch'

make -C clone build
mv clone/bin/larder cloned && mv clone/dist . && rm -rf clone`

// release works on the last commit, in a new working directory. It returns the registry's path.
func release(t *testing.T) string {
	checkout, err := filepath.Abs("..")
	require.NoError(t, err)
	o := startOrigin(t, "one.test")
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("STORAGE_DRIVER", "vfs")
	t.Setenv("REGISTRY_AUTH_FILE", dir+"/auth.json")
	t.Setenv("HELM_REGISTRY_CONFIG", dir+"/helm.json")

	// With an empty build cache, another platform takes minutes.
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, "sh", "-c", releaseScript, "sh", checkout, o.host, user, password).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return o.host + "/team"
}

func TestRelease(t *testing.T) {
	registry := release(t)

	t.Run("the files match their checksums", func(t *testing.T) {
		checked := run(t, "sh", "-c", "cd dist && sha256sum -c checksums.txt")
		require.Equal(t, []string{
			"larder-9.9.9.tgz",
			"larder_v9.9.9_linux_amd64.tar.gz", "larder_v9.9.9_linux_amd64.tar.gz.spdx.json",
			"larder_v9.9.9_linux_arm64.tar.gz", "larder_v9.9.9_linux_arm64.tar.gz.spdx.json",
		}, strings.Fields(strings.ReplaceAll(checked, ": OK", "")))
		sbom, err := os.ReadFile("dist/larder_v9.9.9_linux_arm64.tar.gz.spdx.json")
		require.NoError(t, err)
		require.Contains(t, string(sbom), "pkg:golang/go.etcd.io/bbolt@")
	})

	t.Run("the chart names the image", func(t *testing.T) {
		rendered := run(t, "helm", "template", "oci://"+registry+"/charts/larder", "--version", "9.9.9")
		require.Contains(t, rendered, `image: "`+registry+`/larder:9.9.9"`)
	})

	t.Run("the image has a binary for each platform", func(t *testing.T) {
		for _, arch := range []string{"amd64", "arm64"} {
			pulled := run(t, "buildah", "from", "-q", "--pull-always", "--arch="+arch, registry+"/larder:9.9.9")
			container := strings.TrimSpace(pulled)
			root := strings.TrimSpace(run(t, "buildah", "mount", container))
			require.Equal(t, "65532:0 775\n", run(t, "stat", "-c", "%u:%g %a", root+"/data"))
			binary := root + "/usr/local/bin/larder"
			require.Contains(t, run(t, "go", "version", "-m", binary), "GOARCH="+arch)
			if arch == runtime.GOARCH {
				require.Contains(t, run(t, binary, "version"), "larder v9.9.9 ")
			}
			run(t, "buildah", "rm", container)
		}
	})

	t.Run("the binaries work outside the checkout", releasedBinariesWork)
}

func releasedBinariesWork(t *testing.T) {
	run(t, "tar", "-xzf", "dist/larder_v9.9.9_linux_"+runtime.GOARCH+".tar.gz")
	require.Contains(t, run(t, "./larder", "version"), "larder v9.9.9 ")
	require.Contains(t, run(t, "./kubectl-larder", "--help"), "kubectl larder")
	complete := "source <(./larder completion bash) && complete -p larder && ./larder __complete cache v"
	require.Contains(t, run(t, "bash", "-c", complete), "verify")

	binary, err := os.ReadFile("larder")
	require.NoError(t, err)
	require.False(t, bytes.Contains(binary, []byte("text/template.(*state).evalField")),
		"something executes a template, so the linker keeps every exported method; go build -ldflags=-dumpdep shows what")

	up := rig.Upstream(t, registrytest.Options{})
	for _, binary := range []string{"./larder", "./cloned"} {
		command := rig.ServeCommand(t.TempDir(), "--upstream=up.test="+up.URL)
		command[0] = binary
		larder := rig.Serve(t, command)
		larder.Pull("up.test/app", "v1", up.AddImage("app", "v1", mib))
		require.Contains(t, string(larder.Admin.Get("/").Body), "<h1>Larder</h1>")
	}
}
