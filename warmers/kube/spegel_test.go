package kube

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/assess"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/preflight"
)

func TestSpegelFiltersTakeInExactlyThePrivateRepositories(t *testing.T) {
	statuses := map[warmers.Key]warmers.Status{{Name: "list"}: {Images: []warmers.ImageStatus{
		{Result: preflight.Result{Reference: "up.test/public:v1"}},
		{Result: preflight.Result{Reference: "up.test/secret:v1"}, Private: true},
		{Result: preflight.Result{Reference: "up.test/secret:v2", Verdict: preflight.Denied}},
	}}}
	require.Empty(t, spegelFilters([]assess.NodeState{{}}, statuses))

	filters := spegelFilters([]assess.NodeState{{}, {Report: k8s.NodeReport{Spegel: true}}}, statuses)
	require.Len(t, filters, 1)
	for name, matches := range map[string]bool{
		"up.test/secret": true, "up.test/secret:v9": true, "up.test/secret-not": false, "upxtest/secret": false,
	} {
		require.Equal(t, matches, regexp.MustCompile(filters[0]).MatchString(name), name)
	}
}
