package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

// The KubeVirt HCO 1.10.0 bundle pinned two digests that its registry had lost.
// No test can make bytes with the other real digests, so each of those is
// replaced, in place, by that of an image that the upstream has.
func TestRealBundleWithTwoDeadDigests(t *testing.T) {
	dir := os.Getenv("REAL_INPUTS")
	if dir == "" {
		t.Skip("REAL_INPUTS is not set")
	}
	bundle, err := os.ReadFile(filepath.Join(dir, "olm-csv-kubevirt-hco-1.10.0.yaml"))
	require.NoError(t, err)
	var list imagelist.List
	require.NoError(t, list.Read("", bytes.NewReader(bundle)))
	up := rig.Upstream(t, registrytest.Options{})
	args := []string{"check", "-", "-o", "json", "--no-built-in-upstreams", "--docker-config", rig.File(t, "{}")}
	want := map[string][]int{}
	for _, image := range list.Images() {
		ref, err := oci.ParseReference(image.Reference)
		require.NoError(t, err)
		args = append(args, "--upstream", ref.Repo.Host+"="+up.URL)
		if strings.Contains(image.Reference, ":9a5f03e3") || strings.Contains(image.Reference, ":52998018") {
			for i, line := range strings.Split(string(bundle), "\n") {
				if strings.Contains(line, image.Reference) {
					want[image.Reference] = append(want[image.Reference], i+1)
				}
			}
			continue
		}
		standIn := up.AddImage(ref.Repo.Name, ref.Tag, 100)
		if ref.Digest != "" {
			bundle = bytes.ReplaceAll(bundle, []byte(ref.Digest), []byte(standIn.Digest))
		}
	}
	require.Len(t, want, 2)

	var out bytes.Buffer
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(bytes.NewReader(bundle))
	root.SetOut(&out)
	require.Equal(t, exitBroken, root.ExecuteContext(t.Context()))
	var report preflight.Report
	require.NoError(t, json.Unmarshal(out.Bytes(), &report))
	got := map[string][]int{}
	for _, r := range report.Images {
		for _, source := range r.Sources {
			if r.Verdict != preflight.OK {
				require.Equal(t, preflight.ManifestUnknown, r.Verdict)
				got[r.Reference] = append(got[r.Reference], source.Line)
			}
		}
	}
	require.Equal(t, want, got)
}
