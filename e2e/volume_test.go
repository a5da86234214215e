//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

// smallVolume is a Larder with the default --max-size, whose data folder is on a tmpfs of its own.
type smallVolume struct {
	server *replica
	up     *registrytest.Upstream
	mount  string
}

func startOnSmallVolume(t *testing.T, mountOptions string) smallVolume {
	t.Parallel()
	mount := t.TempDir()
	require.NoError(t, syscall.Mount("tmpfs", mount, "tmpfs", 0, mountOptions))
	t.Cleanup(func() { _ = syscall.Unmount(mount, syscall.MNT_DETACH) })

	up := rig.Upstream(t, registrytest.Options{})
	server := &replica{t: t, dir: filepath.Join(mount, "larder")}
	server.command = rig.ServeCommand(server.dir, "--upstream=up.test="+up.URL, "--default-upstream=up.test")
	return smallVolume{server: server.start(), up: up, mount: mount}
}

// requireCached pulls a new image, and requires that its layer is then on the volume.
func (v smallVolume) requireCached(t *testing.T, tag string, size int64) registrytest.Image {
	t.Helper()
	image := v.up.AddImage("app", tag, size)
	v.server.Pull("app", tag, image)
	require.FileExists(t, rig.BlobFile(v.server.dir, image.Layers[0].Digest))
	return image
}

func (v smallVolume) requireWarm(t *testing.T, tag string, size int64) registrytest.Image {
	t.Helper()
	image := v.up.AddImage("app", tag, size)
	require.Equal(t, http.StatusCreated, v.server.edit(http.MethodPut, "warmlists/"+tag, "up.test/app:"+tag))
	v.server.requireReady(tag)
	return image
}

func (v smallVolume) status() string { return string(v.server.Admin.Get(api.Prefix + "status").Body) }

// fill takes every free byte, as another program might.
func (v smallVolume) fill(t *testing.T) {
	file, err := os.CreateTemp(v.mount, "filler")
	require.NoError(t, err)
	for err == nil {
		_, err = file.Write(make([]byte, 64<<10))
	}
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.NoError(t, file.Close())
}

func TestVolumeSmallerThanTheLimit(t *testing.T) {
	v := startOnSmallVolume(t, "size=16m")
	for i := range 10 {
		v.requireCached(t, fmt.Sprint("v", i), 4<<20)
	}
	v.requireWarm(t, "fits", 8<<20)
	require.Zero(t, v.server.Metric("larder_store_disk_faults_total"))
	require.Contains(t, v.status(), "the volume has only 16 MiB in all")

	large := v.up.AddImage("app", "large", 12<<20)
	v.server.edit(http.MethodPut, "warmlists/large", "up.test/app:large")
	status := v.server.list("large?wait=30s")
	require.Equal(t, warmers.Failed, status.State)
	require.EqualValues(t, "no-space", status.Images[0].Verdict)
	require.NotContains(t, status.Images[0].Detail, "GiB")
	require.Contains(t, status.Detail, "the volume has only 16 MiB in all")
	v.server.Pull("app", "large", large)
}

func TestVolumeFilledByAnotherProgram(t *testing.T) {
	v := startOnSmallVolume(t, "size=32m")
	for i := range 6 {
		v.requireCached(t, fmt.Sprint("v", i), 2<<20)
	}
	v.fill(t)
	v.requireCached(t, "after", 2<<20)
	v.fill(t)
	listed := v.requireWarm(t, "listed", 2<<20)

	v.server.Kill()
	v.fill(t)
	v.up.Stop()
	v.server.start("--client-credentials")
	v.server.requireReady("listed")
	v.server.Pull("app", "listed", listed)
}

func TestVolumeOutOfInodes(t *testing.T) {
	v := startOnSmallVolume(t, "size=32m,nr_inodes=40")
	for i := range 30 {
		v.requireCached(t, fmt.Sprint("v", i), 1000)
	}
	require.Contains(t, v.status(), "the volume is out of inodes")
	v.requireWarm(t, "listed", 1000)
	require.Zero(t, v.server.Metric("larder_store_disk_faults_total"))
}

func TestVolumeThatIsReadOnly(t *testing.T) {
	v := startOnSmallVolume(t, "size=32m")
	listed := v.requireWarm(t, "listed", 1<<20)
	v.server.Kill()
	require.NoError(t, syscall.Mount("", v.mount, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))

	v.server.start("--client-credentials")
	for i := range 10 {
		tag := fmt.Sprint("cold", i)
		v.server.Pull("app", tag, v.up.AddImage("app", tag, 1<<20))
	}
	v.up.Stop()
	v.server.Pull("app", "listed", listed)
	require.Contains(t, v.status(), "the volume is read-only")
	require.Equal(t, 1, strings.Count(v.server.Output.String(), "read-only"), v.server.Output.String())
	v.server.requireReady("listed")

	refusal := v.server.Admin.Open(http.MethodPut, api.Prefix+"warmlists/new", "up.test/app:cold0").Finish()
	require.Equal(t, http.StatusInsufficientStorage, refusal.Status)
	require.Contains(t, string(refusal.Body), "the volume is read-only")
}

func TestVolumeWithDamagedRecords(t *testing.T) {
	v := startOnSmallVolume(t, "size=16m")
	v.requireCached(t, "evictable", 2<<20)
	listed := v.requireWarm(t, "listed", 2<<20)
	v.server.Kill()
	require.NoError(t, os.WriteFile(filepath.Join(v.server.dir, "records.db"), make([]byte, 64<<10), 0o600))
	v.fill(t)
	v.up.Stop()

	v.server.start("--recover-records")
	v.server.Pull("app", "listed", listed)
	require.EqualValues(t, 1, v.server.Metric("larder_store_records_damaged"))
	require.Equal(t, warmers.Ready, v.server.list("listed?wait=30s").State)
}
