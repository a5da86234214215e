//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

// pullOnANodeWithTheBaseLayer pulls an image through Larder, on a node that has its first layer from the origin.
func pullOnANodeWithTheBaseLayer(t *testing.T, prefetch bool) (m mirrored, hostsArgs []string) {
	m.origin = startOrigin(t, "one.test")
	base := m.origin.push(t, "team/base", "v1")
	m.image = m.origin.push(t, "team/app", "v1")
	config := rig.File(t, fmt.Sprintf("upstreams:\n- {name: '%s', prefetch: %t}\n", m.origin.host, prefetch))
	m.Larder = rig.Serve(t, rig.ServeCommand(t.TempDir(), "--config", config))

	hostsArgs = []string{"--config", config, "--mirror", m.URL}
	n := startNode(t, hostsArgs...)
	out, err := n.ctr("images", "pull", base.name)
	require.NoError(t, err, out)
	require.Zero(t, m.Metric("larder_requests_total"))

	n.pullAndRun(m.image.name, m.image)
	return m, hostsArgs
}

func TestWipedNodePullsOfflineWhatAnotherNodePulledInPart(t *testing.T) {
	m, hostsArgs := pullOnANodeWithTheBaseLayer(t, true)
	rig.Eventually(t, "the base layer is prefetched", func() bool {
		return m.Metric("larder_prefetches_total", `result="fetched"`) > 0
	})

	m.origin.stop()
	startNode(t, hostsArgs...).pullAndRun(m.image.name, m.image)
}

func TestWithoutPrefetchingAnImageLacksTheLayersThatTheNodeHad(t *testing.T) {
	m, hostsArgs := pullOnANodeWithTheBaseLayer(t, false)

	m.origin.stop()
	out, err := startNode(t, hostsArgs...).pull(m.image.name)
	require.Error(t, err, out)
	require.Positive(t, m.Metric("larder_requests_total", `kind="blob"`, `result="unreachable"`))
}

func TestSkopeoInspectDownloadsNoLayer(t *testing.T) {
	up := rig.Upstream(t, registrytest.Options{})
	inspected := up.AddImage("inspected", "v1", mib, mib, mib)
	larder := rig.Serve(t, rig.ServeCommand(t.TempDir(), "--upstream=up.test="+up.URL, "--default-upstream=up.test"))

	reference := "docker://" + strings.TrimPrefix(larder.URL, "http://") + "/up.test/inspected:v1"
	out := run(t, "skopeo", "inspect", "--tls-verify=false", "--override-arch=amd64", reference)
	require.Contains(t, out, string(inspected.Layers[2].Digest))

	// A prefetch that begins later has ended, so an earlier one would have shown.
	pulled := up.AddImage("pulled", "v1", mib, mib)
	larder.Want(larder.Get(rig.ManifestPath("pulled", "v1")), pulled.Digest)
	larder.PullBlob("pulled", pulled.Layers[0])
	rig.Eventually(t, "the other layer is prefetched", func() bool {
		return up.BytesSent(match{Path: string(pulled.Layers[1].Digest)}) == mib
	})

	require.Equal(t, inspected.Config.Size, up.BytesSent(match{Path: "/inspected/blobs/"}))
	for _, layer := range inspected.Layers {
		require.Zero(t, up.Count(match{Path: string(layer.Digest)}))
	}
}
