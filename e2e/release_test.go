//go:build e2e

package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

func TestReleasedBinariesServeOutsideTheCheckout(t *testing.T) {
	checkout, err := filepath.Abs("..")
	require.NoError(t, err)
	dir := t.TempDir()
	t.Chdir(dir)
	run(t, "make", "-C", checkout, "dist", "DIST="+dir+"/dist", "PLATFORMS="+thisPlatform, "VERSION=v9.9.9")
	unpack := "cd dist && sha256sum -c checksums.txt && tar -xzf larder_v9.9.9_*.tar.gz -C .. && " +
		"helm template larder-9.9.9.tgz"
	require.Contains(t, run(t, "sh", "-c", unpack), "larder:9.9.9")
	require.Contains(t, run(t, "./larder", "version"), "larder v9.9.9 ")
	complete := "source <(./larder completion bash) && complete -p larder && ./larder __complete cache v"
	require.Contains(t, run(t, "bash", "-c", complete), "verify")

	run(t, "git", "-c", "safe.directory=*", "clone", "-q", "file://"+checkout, "clone")
	run(t, "make", "-C", "clone", "build")
	run(t, "sh", "-c", "mv clone/bin/larder cloned && rm -rf clone")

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
