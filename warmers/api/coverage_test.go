package api

import (
	"encoding/json"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/preflight"
)

var sampleCoverage = coverage.Report{
	Summary:       coverage.Summary{State: coverage.AtRisk},
	Unknown:       []string{"something"},
	Nodes:         []coverage.Node{{Name: "n", State: "Tainted", AtRisk: true, Detail: "d", Fix: "f", Spegel: true}},
	SpegelFilters: []string{"^a"},
	Workloads: []coverage.Workload{
		{Namespace: "shop", Kind: "Deployment", Name: "web", Images: []string{"a.test/app:v1"}, Risks: []coverage.Risk{{}}},
		{Namespace: "shop", Kind: "Job", Name: "load", Images: []string{"a.test/app:v1", "a.test/other:v1"}},
		{Kind: "DaemonSet", Name: "logs", Images: []string{}, PrePull: &prepull.Status{
			State:    prepull.NodeFailed,
			Progress: prepull.Progress{Failures: []prepull.Failure{{}}},
		}},
	},
}

func TestCoverageIsAsDocumented(t *testing.T) {
	document, err := openapi3.NewLoader().LoadFromFile("openapi.yaml")
	require.NoError(t, err)
	for _, schema := range document.Components.Schemas {
		schema.Value.AdditionalProperties.Has = new(false)
	}
	content, err := json.Marshal(sampleCoverage)
	require.NoError(t, err)
	var decoded map[string]any // The validator takes no other type.
	require.NoError(t, json.Unmarshal(content, &decoded))
	require.NoError(t, document.Components.Schemas["Coverage"].Value.VisitJSON(decoded))
}

func TestDiscoveredImagesNameTheirWorkloads(t *testing.T) {
	list := func(name string) warmers.Status {
		image := warmers.ImageStatus{Result: preflight.Result{Reference: "a.test/app:v1"}}
		return warmers.Status{Key: warmers.Key{Name: name}, Images: []warmers.ImageStatus{image}}
	}
	h := handler{workloadsOf: func(list warmers.Key, reference string) []string { return []string{list.Name, reference} }}
	require.Equal(t, []string{"one", "a.test/app:v1"}, h.withCluster(list("one"))[0].Images[0].Workloads)
}

func TestRefusedPurgeNamesAWorkload(t *testing.T) {
	h := handler{coverage: func() coverage.Report { return sampleCoverage }}
	err := h.blameWorkloads(warmers.ErrPinned, "a.test/other:v1")
	require.ErrorIs(t, err, warmers.ErrPinned)
	require.ErrorContains(t, err, "Job shop/load")
	require.Equal(t, warmers.ErrPinned, h.blameWorkloads(warmers.ErrPinned, "a.test/listed:v1"))
}
