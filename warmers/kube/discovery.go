package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

type use struct {
	by corev1.ObjectReference
	mention
}

func (c *Controller) watchWorkloads() {
	for _, resource := range slices.Concat(builtInWorkloads, c.custom) {
		c.views.workloads = append(c.views.workloads, watch(c, k8s.Query{Resource: resource}, workloadOf))
	}
	if !c.Namespaced {
		c.views.namespaces = watch(c, k8s.Query{Resource: k8s.Namespaces}, labelsOf)
	}
}

// discover warms what it can see, but drops nothing until it has seen all.
func (c *Controller) discover() {
	if view := c.views.namespaces; view != nil && !view.Synced() {
		return
	}
	complete := true
	for _, view := range c.views.workloads {
		if !view.Synced() && view.Failure() == "" {
			return
		}
		complete = complete && view.Synced()
	}

	users := map[imageOf][]use{}
	platforms := map[string][]string{} // by placement
	for _, w := range c.selected() {
		placed := fmt.Sprint(w.placement)
		if platforms[placed] == nil {
			platforms[placed] = w.placement.Platforms(c.Platforms, *c.nodes.Load())
		}
		g, known := c.groupOf(c.ctx, w, platforms[placed])
		complete = complete && known
		for _, m := range w.images {
			// An operator's images are often only in its variables, where an application's are mostly examples.
			if (!m.inferred || w.account == "") && c.mirrors(m) {
				image := imageOf{g, m.Reference}
				users[image] = append(users[image], use{w.object, m})
			}
		}
	}
	c.users = users

	wanted := c.listsOf(warmers.FromCluster, maps.Keys(users))
	if !complete {
		c.keepListed(wanted)
	}
	owned := func(key warmers.Key) bool { return complete && prefixOf(key) == discoveredPrefix }
	for key, err := range c.lists.Declare(warmers.FromCluster, owned, wanted) {
		c.Log.Warn("discovered images cannot be warmed", "list", key.Name, "namespace", key.Namespace, "cause", err)
	}
}

// keepListed adds to the wanted lists the images that they have now, which an unseen workload may need.
func (c *Controller) keepListed(wanted map[warmers.Key]warmers.Spec) {
	for _, list := range c.lists.LastStatuses() {
		if spec, ok := wanted[list.Key]; ok {
			var references []string
			for _, image := range spec.Images {
				references = append(references, image.Reference)
			}
			for _, image := range list.Images {
				references = append(references, image.Reference)
			}
			spec.Images = listOf(references)
			wanted[list.Key] = spec
		}
	}
}

// selected returns the workloads that match the selectors, and their earlier revisions under the same names.
func (c *Controller) selected() (chosen []workload) {
	inScope := map[string]bool{"": true, c.client.Namespace: c.Namespaced}
	if c.views.namespaces != nil {
		for _, namespace := range c.views.namespaces.Items() {
			inScope[namespace[placement.NameField]] = c.namespaces.Matches(namespace)
		}
	}
	revisions := map[types.UID][]workload{}
	for _, view := range c.views.workloads {
		for _, w := range view.Items() {
			if w.owner != "" {
				revisions[w.owner] = append(revisions[w.owner], w)
			} else if len(w.images) > 0 && inScope[w.object.Namespace] && c.workloads.Matches(w.labels) {
				chosen = append(chosen, w)
			}
		}
	}
	for _, w := range slices.Clone(chosen) {
		chosen = append(chosen, earlier(w, revisions[w.object.UID])...)
	}
	return chosen
}

// earlier gives what a workload's last two revisions, and any that still runs, add to it.
func earlier(w workload, revisions []workload) (added []workload) {
	slices.SortFunc(revisions, func(a, b workload) int { return cmp.Compare(b.revision, a.revision) })
	seen := map[string]bool{}
	for _, m := range w.images {
		seen[m.Reference] = true
	}
	for _, running := range []bool{true, false} {
		for i, r := range revisions {
			if r.running != running || !running && i >= 2 {
				continue
			}
			old := w
			old.images = nil
			if r.account != "" {
				old.secrets = r.secrets
				old.account = r.account
				old.placement = r.placement
			}
			for _, m := range r.images {
				if !running {
					m.where = previousRevision + m.where
				}
				if !seen[m.Reference] {
					seen[m.Reference] = true
					old.images = append(old.images, m)
				}
			}
			added = append(added, old)
		}
	}
	return slices.DeleteFunc(added, func(old workload) bool { return len(old.images) == 0 })
}

const previousRevision = "the previous revision's "

func (c *Controller) mirrors(m mention) bool {
	ref, err := oci.ParseReference(m.Reference)
	if err == nil {
		_, err = c.Mirror.Repo(ref.Repo)
	}
	return err == nil
}
