package kube

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/preflight"
)

// brokenIn returns an image's status, if the list has found it broken. A denial does
// not count, since a node may have credentials of its own.
func brokenIn(list warmers.Status, reference string) (warmers.ImageStatus, bool) {
	i, listed := slices.BinarySearchFunc(list.Images, reference, func(s warmers.ImageStatus, reference string) int {
		return strings.Compare(s.Reference, reference)
	})
	if !listed {
		return warmers.ImageStatus{}, false
	}
	s := list.Images[i]
	return s, s.Verdict.Broken() && s.Verdict != preflight.Denied && s.State != warmers.Warming
}

// reportOnWorkloads counts the workloads that have a broken image and, if writes is set, gives them Events.
func (c *Controller) reportOnWorkloads(statuses map[warmers.Key]warmers.Status, writes bool) {
	broken := map[imageOf]preflight.Result{}
	affected := map[string]int64{}
	counted := map[types.UID]bool{}
	for image, users := range c.users {
		s, isBroken := brokenIn(statuses[image.key(warmers.FromCluster)], image.reference)
		if !isBroken {
			continue
		}
		broken[image] = s.Result
		outlook := "a node that lacks it cannot start this pod"
		if s.State == warmers.Warm {
			outlook = "Larder holds it, so pods still start through the mirror"
		}
		for _, u := range users {
			// Somebody who has just corrected an image need not hear of it again.
			if strings.HasPrefix(u.where, previousRevision) && s.State != warmers.Warm {
				continue
			}
			if !counted[u.by.UID] {
				counted[u.by.UID] = true
				affected[u.by.Namespace]++
			}
			if writes {
				message := u.explain(s.Result) + "; " + outlook
				c.client.Event(c.ctx, u.by, corev1.EventTypeWarning, "ImageBroken", u.Reference+outlook, message)
			}
		}
	}
	c.broken.Store(&broken)
	c.affected.Store(&affected)
}
