package kube

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// keptRevisions are the current one and the one before it.
const keptRevisions = 2

// workloadTree returns the workloads that no other has made, and the revisions and pods of each. Both are
// in a fixed order: the latest revision comes first, and the pods last.
func (c *Controller) workloadTree() (roots []*workload, children map[types.UID][]*workload) {
	owned := map[*workload]bool{}
	ownerOf := map[types.UID]types.UID{}
	for _, view := range c.views.workloads {
		for _, w := range view.Items() {
			switch {
			case w == nil:
			case w.owner == "":
				roots = append(roots, w)
			default:
				owned[w] = true
				ownerOf[w.object.UID] = w.owner
			}
		}
	}
	children = map[types.UID][]*workload{}
	for w := range owned {
		root := cmp.Or(ownerOf[w.owner], w.owner)
		children[root] = append(children[root], w)
	}

	for _, siblings := range children {
		slices.SortFunc(siblings, func(a, b *workload) int {
			return cmp.Or(cmp.Compare(b.revision, a.revision), slices.Compare(a.secrets, b.secrets))
		})
	}
	slices.SortFunc(roots, func(a, b *workload) int {
		return cmp.Or(
			cmp.Compare(a.object.Namespace, b.object.Namespace),
			cmp.Compare(a.object.Name, b.object.Name),
			cmp.Compare(a.object.UID, b.object.UID),
		)
	})
	return roots, children
}

// extraImages gives the images that a workload's pods, its revisions that still run, and its last two
// add to it. Each comes as a copy of the workload, since it may be pulled in another way.
func extraImages(root *workload, children []*workload) (extras []*workload) {
	seen := map[string]bool{}
	for _, m := range root.images {
		seen[m.Reference] = !m.inferred
	}
	add := func(child *workload) {
		if extra := pulledAs(child, root, seen); len(extra.images) > 0 {
			extras = append(extras, extra)
		}
	}
	// What runs comes first, so that an image that is in use does not pass for a previous one.
	for _, child := range children {
		if child.running {
			add(child)
		}
	}
	for _, child := range children[:min(len(children), keptRevisions)] {
		add(child)
	}
	return extras
}

// pulledAs is the root as a revision or pod has it, with only the images that have not been seen. It marks those as seen.
func pulledAs(child, root *workload, seen map[string]bool) *workload {
	w := *root
	w.images = nil
	w.prePull = "" // Only what the template has now is pre-pulled.
	if child.object.Kind != "Pod" {
		w.secrets = child.secrets
		w.account = child.account
		w.placement.Terms = child.placement.Terms
	} else if len(child.secrets) > 0 {
		w.secrets = child.secrets
	}
	for _, m := range child.images {
		if seen[m.Reference] || m.inferred {
			continue
		}
		seen[m.Reference] = true
		if !child.running {
			m.unused = true
			m.where = "the previous revision's " + m.where
		}
		w.images = append(w.images, m)
	}
	return &w
}
