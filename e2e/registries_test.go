//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

var scenarios = flag.Uint64("scenarios", 50, "how many seeds the differential test tries with each client")

// scenarioImage has a host that does not resolve, so a node cannot fall back on its origin.
const scenarioImage = rig.Host + "/" + rig.ScenarioRepo + ":v1"

func startScenario(t *testing.T, s rig.Scenario) *registrytest.Upstream {
	up := rig.Upstream(t, s.Options)
	s.Apply(up)
	return up
}

func mirrorScenario(t *testing.T, s rig.Scenario) (*registrytest.Upstream, *rig.Larder) {
	up := startScenario(t, s)
	config := fmt.Sprintf("upstreams:\n- name: %s\n  url: %s\n", rig.Host, up.URL)
	if s.Private {
		config += fmt.Sprintf("  username: %s\n  password-file: %s\n", rig.ScenarioUser, rig.File(t, rig.ScenarioPassword))
	}
	return up, rig.Serve(t, rig.ServeCommand(t.TempDir(), "--config", rig.File(t, config), "--tag-ttl=0s"))
}

func startNodeOf(t *testing.T, larder *rig.Larder) node {
	return startNode(t, "--upstream", rig.Host, "--mirror", larder.URL)
}

func hostOf(url string) string { return strings.TrimPrefix(url, "http://") }

// realClient pulls a scenario's image onto a machine that has nothing yet.
type realClient struct {
	directly      func(t *testing.T, image, login string) (string, error)
	throughMirror func(t *testing.T, larder *rig.Larder) (string, error)
}

var realClients = map[string]realClient{
	"containerd": {
		directly: func(t *testing.T, image, login string) (string, error) {
			return startNode(t, "--upstream", rig.Host).ctr("images", "pull", "--plain-http", "--user="+login, image)
		},
		throughMirror: func(t *testing.T, larder *rig.Larder) (string, error) {
			return startNodeOf(t, larder).pull(scenarioImage)
		},
	},
	"skopeo": {
		directly: func(t *testing.T, image, login string) (string, error) {
			if login == "" {
				return skopeoCopy(t, image)
			}
			return skopeoCopy(t, image, "--src-creds="+login)
		},
		throughMirror: func(t *testing.T, larder *rig.Larder) (string, error) {
			return skopeoCopy(t, hostOf(larder.URL)+"/"+scenarioImage)
		},
	},
}

func skopeoCopy(t *testing.T, image string, flags ...string) (string, error) {
	command := append([]string{"skopeo", "copy", "--src-tls-verify=false"}, flags...)
	return try(t, append(command, "docker://"+image, "dir:"+t.TempDir())...)
}

func TestWhatARealClientPullsDirectlyItPullsThroughTheMirror(t *testing.T) {
	for name, client := range realClients {
		t.Run(name, func(t *testing.T) {
			var compared atomic.Uint64
			t.Cleanup(func() {
				t.Logf("%d of %d scenarios pulled directly", compared.Load(), *scenarios)
				require.Greater(t, 5*compared.Load(), *scenarios,
					"too few scenarios pull directly for this test to mean much")
			})
			for seed := range *scenarios {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					t.Parallel()
					s := rig.RandomScenario(seed)
					var login string
					if s.Private {
						login = rig.ScenarioUser + ":" + rig.ScenarioPassword
					}
					direct := startScenario(t, s).Host() + "/" + rig.ScenarioRepo + ":v1"
					if _, err := client.directly(t, direct, login); err == nil {
						compared.Add(1)
						_, larder := mirrorScenario(t, s)
						out, err := client.throughMirror(t, larder)
						require.NoError(t, err, "%+v\n%s", s, out)
					}
				})
			}
		})
	}
}

func TestContainerdPullsThroughEachKindOfFailure(t *testing.T) {
	type quirks = registrytest.Quirks
	bearer := func(q quirks) registrytest.Options { return registrytest.Options{Auth: registrytest.Bearer, Quirks: q} }
	blobs := match{Path: "/blobs/"}
	for name, s := range map[string]rig.Scenario{
		"four blob requests at once": {
			Options: registrytest.Options{ConnBandwidth: 8 << 20, Quirks: quirks{MaxBlobRequests: 4}},
		},
		"ten requests a second": {Options: bearer(quirks{RequestInterval: 100 * time.Millisecond})},
		"a 429 with a Unix time": {
			Faults: []fault{{Status: 429, RetryAfter: fmt.Sprint(time.Now().Unix() + 2), Times: 1}},
		},
		"a trickle": {
			Faults: []fault{{Match: blobs, Trickle: 3 * time.Second, TrickleAt: 9 << 20, Times: 1}},
		},
		"8 s for every answer":     {Options: registrytest.Options{Latency: 8 * time.Second}},
		"Range refused":            {Options: bearer(quirks{RangeStatus: 400})},
		"a gateway's scopes":       {Options: bearer(quirks{GatewayScopes: true}), Private: true},
		"a challenge only at /v2/": {Options: bearer(quirks{RefusalStatus: 404}), Private: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.LayerSizes = []int64{1 << 10, 32 << 20}
			up, larder := mirrorScenario(t, s)
			up.Inject(fault{Match: match{Path: "/busy/"}, Status: 429, RetryAfter: "300"})
			if s.Options.Latency == 0 && len(s.Faults) == 0 {
				require.Equal(t, http.StatusTooManyRequests, larder.Head(rig.ManifestPath(rig.Host+"/busy", "v1")).Status)
			}
			out, err := startNodeOf(t, larder).pull(scenarioImage)
			require.NoError(t, err, out)

			up.Inject(fault{Status: 403, Body: "<html>This address is blocked.</html>", ContentType: "text/html"})
			out, err = startNodeOf(t, larder).pull(scenarioImage)
			require.NoError(t, err, "behind a firewall: %s", out)
		})
	}
}

func TestContainerdFinishesWhenTheFirstURLIsKilledInMidLayer(t *testing.T) {
	t.Parallel()
	const size = 64 << 20
	s := rig.Scenario{Options: registrytest.Options{Bandwidth: 16 << 20}, LayerSizes: []int64{size}}
	first, second := startScenario(t, s), startScenario(t, s)
	config := rig.File(t, fmt.Sprintf("upstreams:\n- name: %s\n  urls: [%s, %s]\n", rig.Host, first.URL, second.URL))
	n := startNodeOf(t, rig.Serve(t, rig.ServeCommand(t.TempDir(), "--config", config)))
	first.Inject(fault{StallAt: size - 100}) // However late the kill comes, the first cannot have finished.
	pull := rig.Start(t, "ctr", "--address", n.socket, "images", "pull", "--hosts-dir", n.hostsDir, scenarioImage)
	rig.Eventually(t, "a third has come", func() bool { return first.BytesSent(match{}) > size/3 })
	first.Stop()
	require.NoError(t, pull.Wait())
	require.Positive(t, second.BytesSent(match{}))
	ratio := float64(first.BytesSent(match{})+second.BytesSent(match{})) / size
	t.Logf("%.3f times the layer was downloaded, %d bytes of it from the second URL", ratio, second.BytesSent(match{}))
	require.Less(t, ratio, 1.1)
}

func TestClientsThatReadEveryManifestPullAReadyListOffline(t *testing.T) {
	t.Parallel()
	for _, platform := range []string{thisPlatform, "all"} {
		up := rig.Upstream(t, registrytest.Options{})
		var entries []registrytest.Image
		for i, built := range []string{thisPlatform, "linux/s390x", "unknown/unknown"} {
			entries = append(entries, up.PutImage(rig.ScenarioRepo, "", built, rig.TarLayer(uint64(i), 100)))
		}
		up.AddIndex(rig.ScenarioRepo, "v1", entries...)
		larder := rig.Serve(t, rig.ServeCommand(t.TempDir(), "--upstream", rig.Host+"="+up.URL))
		run(t, "larder", "warm", "--server", larder.Admin.URL, "--platform", platform, "base", scenarioImage)
		up.Stop()
		out, err := startNodeOf(t, larder).pull(scenarioImage, "--all-metadata")
		require.NoError(t, err, out)
		if platform == "all" {
			out, err = skopeoCopy(t, hostOf(larder.URL)+"/"+scenarioImage, "--all")
			require.NoError(t, err, out)
		}
	}
}

func TestOllamaPullsAModel(t *testing.T) {
	t.Parallel()
	up := rig.Upstream(t, registrytest.Options{})
	weights := up.AddBlob("library/tiny", 200_000)
	config := up.PutBlob("library/tiny", registrytest.BlobOf([]byte(`{"model_format": "gguf"}`)))
	up.PutManifest("library/tiny", "v1", oci.Manifest{MediaType: oci.MediaTypeDockerManifest, Body: fmt.Appendf(nil,
		`{"schemaVersion": 2, "config": {"digest": %q, "size": %d},
		"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": %q, "size": %d}]}`,
		config.Digest, config.Size, weights.Digest, weights.Size)})
	larder := rig.Serve(t, rig.ServeCommand(t.TempDir(), "--upstream", rig.Host+"="+up.URL,
		"--default-upstream", rig.Host))

	home, port := t.TempDir(), freePort()
	ollama := func(args ...string) []string {
		command := []string{"env", "HOME=" + home, "OLLAMA_HOST=127.0.0.1:" + port, "OLLAMA_NO_CLOUD=1", "ollama"}
		return append(command, args...)
	}
	rig.Start(t, ollama("serve")...)
	awaitPort(t, port)
	run(t, ollama("pull", "--insecure", larder.URL+"/library/tiny:v1")...)
	require.FileExists(t, home+"/.ollama/models/blobs/sha256-"+weights.Digest.Encoded())
}
