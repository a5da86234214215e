//go:build e2e

package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/images"
	"github.com/larder/larder/e2e/internal/tutorial"
)

// The tutorial makes and deletes namespaces that later tests leave behind, so its file must sort before theirs.
func TestGettingStartedOnACluster(t *testing.T) {
	node1.ctr(t, "images", "tag", "--force", "localhost/larder:test", "localhost/larder:0.1.0")
	provisionVolume(t)

	// The bed reaches no public registry, so its own has stand-ins for the public images.
	local := strings.NewReplacer(
		"REGISTRY=registry.example.com", "REGISTRY=localhost",
		"docker.io/library/registry:3", pushRegistry(t).tagged,
		"registry.k8s.io/pause:3.10", push(t, "tutorial/web").tagged,
		"registry.k8s.io/pause:3.9", push(t, "tutorial/api").tagged,
	)
	tutorial.Run(t, "../../docs/getting-started-cluster.md", "../..", local)
	require.NoFileExists(t, node1.hostsDir()+"/registry.test/hosts.toml", "the agent was to remove its files")
}

// provisionVolume does what a default StorageClass would.
func provisionVolume(t *testing.T) {
	volume := fmt.Sprintf("apiVersion: v1\nkind: PersistentVolume\nmetadata: {name: tutorial}\n"+
		"spec: {capacity: {storage: 50Gi}, accessModes: [ReadWriteOnce], "+
		"hostPath: {path: %s}, claimRef: {namespace: larder, name: data-larder-0}}", newVolumeFolder(t))
	out, err := try(volume, "kubectl", "apply", "-f", "-")
	require.NoError(t, err, out)
}

// pushRegistry makes an image that runs a registry on port 5000.
func pushRegistry(t *testing.T) image {
	path, err := exec.LookPath("crane")
	require.NoError(t, err)
	binary, err := os.ReadFile(path)
	require.NoError(t, err)
	config := v1.ImageConfig{Entrypoint: []string{"/crane", "registry", "serve", "--address=:5000"}}
	return pushLayers("tutorial/registry", "3", config, images.Layer(t, "crane", binary))
}
