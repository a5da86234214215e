package kube

import (
	"slices"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/assess"
	"github.com/larder/larder/warmers/kube/internal/spegel"
	"github.com/larder/larder/warmers/preflight"
)

// spegelFilters gives a filter for each repository that takes a login, if any node has Spegel.
func spegelFilters(nodes []assess.NodeState, statuses map[warmers.Key]warmers.Status) (filters []string) {
	if !slices.ContainsFunc(nodes, func(s assess.NodeState) bool { return s.Report.Spegel }) {
		return nil
	}
	for _, list := range statuses {
		for _, image := range list.Images {
			if !image.Private && image.Verdict != preflight.Denied {
				continue
			}
			if ref, err := oci.ParseReference(image.Reference); err == nil {
				filters = append(filters, spegel.Filter(ref.Repo))
			}
		}
	}
	slices.Sort(filters)
	return slices.Compact(filters)
}
