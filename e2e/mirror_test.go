//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

func TestContainerdPullsAndRunsWithTheUpstreamsOnAndOff(t *testing.T) {
	one, two := startOrigin(t, "one.test"), startOrigin(t, "two.test")
	images := []image{one.push(t, "team/app", "v1"), two.push(t, "private/app", "v1")}
	config := rig.File(t, fmt.Sprintf("upstreams:\n- name: %s\n- {name: '%s', username: %s, password-file: %s}\n",
		one.host, two.host, user, rig.File(t, password)))
	larder := rig.Serve(t, rig.ServeCommand(t.TempDir(), "--config", config, "--tag-ttl=0s"))

	first := startNode(t, "--config", config, "--mirror", larder.URL)
	for _, i := range images {
		first.pullAndRun(i.name, i)
	}
	one.stop()
	two.stop()
	wiped := startNode(t, "--config", config, "--mirror", larder.URL)
	for _, i := range images {
		wiped.pullAndRun(i.name, i)
		wiped.pullAndRun(i.repo+"@"+i.digest(t), i)
	}
}

func TestContainerdFallsBackToTheOrigin(t *testing.T) {
	o := startOrigin(t, "one.test")
	i := o.push(t, "app", "v1")
	larder := rig.Serve(t, rig.ServeCommand(t.TempDir(), "--upstream", o.host))
	n := startNode(t, "--upstream", o.host, "--mirror", larder.URL)
	larder.Kill()
	n.pullAndRun(i.name, i)
}

// mirrored is an origin with one image, and a Larder in front of it.
type mirrored struct {
	*rig.Larder
	origin *origin
	image  image
	// prefix puts the origin's repositories under the mirror's address.
	prefix string
}

func startMirrored(t *testing.T) mirrored {
	m := mirrored{origin: startOrigin(t, "one.test")}
	m.image = m.origin.push(t, "team/app", "v1")
	m.Larder = rig.Serve(t, rig.ServeCommand(t.TempDir(), "--upstream", m.origin.host))
	m.prefix = strings.TrimPrefix(m.URL, "http://") + "/" + oci.PathPrefix(m.origin.host)
	return m
}

func TestSkopeoPullsByPathPrefix(t *testing.T) {
	m, dir := startMirrored(t), t.TempDir()
	run(t, "skopeo", "copy", "--all", "--preserve-digests", "--src-tls-verify=false",
		"docker://"+m.prefix+"/team/app:v1", "dir:"+dir)
	copied, err := os.ReadFile(filepath.Join(dir, "manifest.json"))
	require.NoError(t, err)
	require.Equal(t, m.image.digest(t), string(oci.DigestOf(copied)))
	require.Contains(t, run(t, "skopeo", "list-tags", "--tls-verify=false", "docker://"+m.prefix+"/team/app"), `"v1"`)
}

func TestPodmanPullsByTheGeneratedRegistriesConf(t *testing.T) {
	m, dir := startMirrored(t), t.TempDir()
	run(t, "larder", "hosts", "--runtime", "podman", "--no-built-in-upstreams", "--upstream", m.origin.host,
		"--mirror", m.URL, "--dir", dir)
	for range 2 {
		podman := []string{
			"env", "CONTAINERS_REGISTRIES_CONF=" + filepath.Join(dir, "50-larder.conf"), "podman",
			"--root", t.TempDir(), "--storage-driver", "vfs", "--cgroup-manager", "cgroupfs", "--events-backend", "none",
		}
		run(t, append(podman, "pull", m.image.name)...)
		inspected := run(t, append(podman, "image", "inspect", "--format", "{{.Architecture}}", m.image.name)...)
		require.Contains(t, inspected, runtime.GOARCH)
		m.origin.stop() // The second, empty store can only be filled by the mirror.
		require.NoError(t, os.RemoveAll("/run/containers"))
	}
}

func TestHelmPullsAChart(t *testing.T) {
	m := startMirrored(t)
	t.Chdir(t.TempDir())
	run(t, "helm", "create", "demo")
	run(t, "helm", "package", "demo", "--version", "1.2.3+build")
	run(t, "helm", "push", "demo-1.2.3+build.tgz", "oci://"+m.origin.host+"/charts",
		"--username", user, "--password", password)
	pushed, err := os.ReadFile("demo-1.2.3+build.tgz")
	require.NoError(t, err)
	for _, version := range []string{"^1.2", "1.2.3+build"} {
		dir := t.TempDir()
		run(t, "helm", "pull", "--plain-http", "oci://"+m.prefix+"/charts/demo", "--version", version, "--destination", dir)
		pulled, err := os.ReadFile(filepath.Join(dir, "demo-1.2.3+build.tgz"))
		require.NoError(t, err)
		require.Equal(t, pushed, pulled)
		m.origin.stop()
	}
}

// conform runs the official suite in its read-only mode. That mode never looks
// at a manifest's headers, so OCI_API_MANIFESTS_DIGEST_HEADER would fail any
// registry; the tests of package registry cover that header.
func conform(t *testing.T, larder *rig.Larder, repo string, settings ...string) string {
	t.Chdir(t.TempDir())
	// In this mode the suite crashes on its results file after it has printed
	// its verdict, so the verdict counts and the exit status does not.
	out, _ := try(t, append(append([]string{
		"env", "OCI_REGISTRY=" + strings.TrimPrefix(larder.URL, "http://"), "OCI_TLS=disabled",
		"OCI_REPO1=" + repo, "OCI_VERSION=1.1",
		"OCI_API_PUSH=false", "OCI_API_BLOBS_DELETE=false", "OCI_API_MANIFESTS_DELETE=false", "OCI_API_TAGS_DELETE=false",
		"OCI_API_BLOBS_DIGEST_HEADER=true", "OCI_RO_DATA_TAGS=v1",
	}, settings...), "conformance")...)
	require.Contains(t, out, "OCI Conformance Result: Pass")
	for _, api := range []string{"Tag listing", "Blob get", "Blob head", "Manifest get by tag", "Manifest head by digest"} {
		require.Regexp(t, api+`\.+: +Pass`, out)
	}
	return out
}

func TestConformanceInFrontOfDistribution(t *testing.T) {
	m := startMirrored(t)
	index, err := m.image.index.IndexManifest()
	require.NoError(t, err)
	child, err := m.image.index.Image(index.Manifests[0].Digest)
	require.NoError(t, err)
	manifest, err := child.Manifest()
	require.NoError(t, err)
	conform(t, m.Larder, oci.PathPrefix(m.origin.host)+"/team/app",
		"OCI_API_REFERRER=false", // distribution has no such API, and Larder does not invent one.
		fmt.Sprint("OCI_RO_DATA_MANIFESTS=", m.image.digest(t), " ", index.Manifests[0].Digest),
		fmt.Sprint("OCI_RO_DATA_BLOBS=", manifest.Config.Digest, " ", manifest.Layers[0].Digest))
}

func TestConformanceWithReferrers(t *testing.T) {
	up := rig.Upstream(t, registrytest.Options{Auth: registrytest.Bearer})
	image := up.AddImage("app", "v1", 1000)
	up.AddArtifact("app", "", "application/example.signature", &image.Manifest)
	out := conform(t, rig.Serve(t, rig.ServeCommand(t.TempDir(), "--upstream", "up.test="+up.URL)), "up.test/app",
		"OCI_RO_DATA_MANIFESTS="+string(image.Digest), "OCI_RO_DATA_REFERRERS="+string(image.Digest),
		"OCI_RO_DATA_BLOBS="+string(image.Layers[0].Digest))
	require.Regexp(t, `Referrers\.+: +Pass`, out)
}
