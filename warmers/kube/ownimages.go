package kube

import (
	"slices"

	"github.com/larder/larder/warmers"
)

func (c *Controller) ownList() warmers.Key {
	return warmers.Key{Source: warmers.FromCluster, Namespace: c.client.Namespace, Name: ownPrefix + c.Install}
}

// declareOwnImages pins the images that a new node needs before it has the mirror. Unlike
// discovered ones, they are subject to no selector and no budget.
func (c *Controller) declareOwnImages() {
	var parts []ownWorkload
	if views := c.views.install; views.mirror != nil {
		if !views.mirror.Synced() || !views.agents.Synced() {
			return
		}
		parts = slices.Concat(views.mirror.Items(), views.agents.Items())
	}

	var references, platforms, secrets []string
	for _, part := range parts {
		for _, m := range c.pulledBy(part.workload).images {
			if c.mirrors(m) {
				references = append(references, m.Reference)
			}
		}
		platforms = append(platforms, part.workload.placement.Terms.Platforms(c.Platforms, *c.pools.Load())...)
		secrets = append(secrets, part.workload.secrets...)
	}
	c.ownSecrets = sortedSet(secrets)

	wanted := map[warmers.Key]warmers.Spec{}
	if len(references) > 0 {
		wanted[c.ownList()] = warmers.Spec{
			Images:      listOf(references),
			Platforms:   sortedSet(platforms),
			PullSecrets: c.ownSecrets,
		}
	}
	owned := func(key warmers.Key) bool { return prefixOf(key) == ownPrefix }
	for _, err := range c.lists.Declare(warmers.FromCluster, owned, wanted) {
		c.Log.Warn("Larder's own images cannot be pinned", "cause", err)
	}
}

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
