package kube

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/preflight"
)

// imageStatus finds an image in a list whose references are in order, as those of discovered lists are.
func imageStatus(list warmers.Status, reference string) (warmers.ImageStatus, bool) {
	i, listed := slices.BinarySearchFunc(list.Images, reference, func(s warmers.ImageStatus, reference string) int {
		return strings.Compare(s.Reference, reference)
	})
	if !listed {
		return warmers.ImageStatus{}, false
	}
	return list.Images[i], true
}

// isBroken does not count a denial, since a node may have credentials of its own.
func isBroken(s warmers.ImageStatus) bool {
	return s.Verdict.Broken() && s.Verdict != preflight.Denied && s.State != warmers.Warming
}

// reportOnWorkloads counts the workloads that have a broken image and, if writes is set, gives them Events.
func (c *Controller) reportOnWorkloads(statuses map[warmers.Key]warmers.Status, writes bool) {
	broken := map[imageOf]preflight.Result{}
	affected := map[string]int64{}
	counted := map[types.UID]bool{}
	for image, users := range c.users {
		s, _ := imageStatus(statuses[image.key(warmers.FromCluster)], image.reference)
		for _, u := range users {
			c.announceRecovery(u.by, s)
			if writes && !u.unused {
				c.announceMove(u.by, s)
			}
		}
		if !isBroken(s) {
			continue
		}
		broken[image] = s.Result
		outlook := "a node that lacks it cannot start this pod"
		if s.Verdict == preflight.SignatureInvalid {
			outlook = "pods still start, but Larder does not warm this version"
		} else if s.State == warmers.Warm {
			outlook = "Larder has a cached copy, so pods still start through the mirror"
		}
		for _, u := range users {
			// Somebody who has just corrected an image need not hear of it again.
			if u.unused && s.State != warmers.Warm {
				continue
			}
			if !counted[u.by.UID] {
				counted[u.by.UID] = true
				affected[u.by.Namespace]++
			}
			if writes {
				message := u.explain(s.Result) + "; " + outlook
				c.announceBroken(u.by, u.Reference, outlook, message)
			}
		}
	}
	c.broken.Store(&broken)
	c.affected.Store(&affected)
}
