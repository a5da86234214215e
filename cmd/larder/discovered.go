package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/warmers"
)

// splitDiscovered returns the declared lists, and one list that stands for all the discovered ones.
// How the server spreads those over lists is of no use to a reader.
func splitDiscovered(lists []warmers.Status) (declared []warmers.Status, discovered warmers.Status) {
	discovered = warmers.Status{
		Key:    warmers.Key{Source: warmers.FromCluster, Name: "(discovered)"},
		State:  warmers.Ready,
		Images: []warmers.ImageStatus{},
	}
	for _, list := range lists {
		switch {
		case !coverage.IsDiscovered(list.Name):
			declared = append(declared, list)
		case list.Source == warmers.FromCluster: // The webhook's lists last only until discovery takes over.
			merge(&discovered, list)
		}
	}
	byReference := func(a, b warmers.ImageStatus) int { return cmp.Compare(a.Reference, b.Reference) }
	slices.SortStableFunc(discovered.Images, byReference)
	return declared, discovered
}

func merge(all *warmers.Status, list warmers.Status) {
	all.Images = append(all.Images, list.Images...)
	if all.Checked.IsZero() || !list.Checked.IsZero() && list.Checked.Before(all.Checked) {
		all.Checked = list.Checked
	}
	if list.State != warmers.Ready && all.State != warmers.Warming {
		all.State = list.State
	}
}

func describeDiscovered(images []warmers.ImageStatus) string {
	if len(images) == 0 {
		return "no discovered images\n"
	}
	rows := [][]string{{"STATE", "VERDICT", "SIZE", "IMAGE", "WORKLOADS"}}
	for _, image := range images {
		rows = append(rows, []string{
			string(image.State),
			cmp.Or(string(image.Verdict), "-"),
			sizeText(image.Size),
			image.Reference,
			cmp.Or(strings.Join(image.Workloads, ", "), "-"),
		})
	}
	return table(rows)
}
