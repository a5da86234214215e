//go:build e2e

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

func TestWarmedImagesPullAfterARestartWithTheUpstreamOff(t *testing.T) {
	o := startOrigin(t, "one.test")
	images := []image{o.push(t, "team/web", "v1"), o.push(t, "team/db", "16")}
	command := rig.ServeCommand(t.TempDir(), "--upstream", o.host, "--platform", thisPlatform)
	larder := rig.Serve(t, command)
	run(t, "larder", "warm", "base", images[0].name, images[1].name, "--server", larder.Admin.URL)
	o.stop()
	larder.Terminate()
	require.NoError(t, larder.Wait())

	larder = rig.Serve(t, command)
	for _, i := range images {
		for _, reference := range []string{i.name, i.repo + "@" + i.digest(t)} {
			startNode(t, "--upstream", o.host, "--mirror", larder.URL).pullAndRun(reference, i)
		}
	}
}

func TestExportImportsIntoAnOfflineLarder(t *testing.T) {
	m, archive := startMirrored(t), filepath.Join(t.TempDir(), "base.tar")
	run(t, "larder", "warm", "base", m.image.name, "--platform", thisPlatform, "--server", m.Admin.URL)
	run(t, "larder", "cache", "export", "base", archive, "--server", m.Admin.URL)
	m.origin.stop()
	m.Kill()

	far := rig.Serve(t, rig.ServeCommand(t.TempDir(), "--upstream", m.origin.host, "--offline"))
	run(t, "larder", "cache", "import", "base", archive, "--server", far.Admin.URL)
	startNode(t, "--upstream", m.origin.host, "--mirror", far.URL).pullAndRun(m.image.name, m.image)
}

func TestSkopeoReadsAnExportAndWritesAnImport(t *testing.T) {
	up := rig.Upstream(t, registrytest.Options{})
	want := up.AddImage("app", "", 1000)
	up.AddIndex("app", "v1", want, up.AddPlatformImage("app", "", "linux/arm64", 1000))
	up.AddImage("other", "v1", 1000)
	larder := rig.Serve(t, rig.ServeCommand(t.TempDir(), "--upstream", "up.test="+up.URL))
	run(t, "larder", "warm", "base", "up.test/app:v1", "up.test/other:v1", "--server", larder.Admin.URL)
	t.Chdir(t.TempDir())
	for transport, path := range map[string]string{"oci": "folder", "oci-archive": "base.tar"} {
		run(t, "larder", "cache", "export", "base", path, "--server", larder.Admin.URL)
		run(t, "skopeo", "--override-arch", "amd64", "copy", transport+":"+path+":up.test/app:v1", "dir:copy")
		require.FileExists(t, filepath.Join("copy", want.Layers[0].Digest.Encoded()))
	}
	run(t, "skopeo", "copy", "oci:folder:up.test/other:v1", "oci-archive:theirs.tar:up.test/theirs:v2")
	up.Stop()
	imported := run(t, "larder", "cache", "import", "theirs", "theirs.tar", "--server", larder.Admin.URL)
	require.Contains(t, imported, "list theirs is ready")
}
