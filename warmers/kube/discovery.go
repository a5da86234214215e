package kube

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/preflight"
)

// shards is the number of lists over which the images that need no secret are spread, to keep each list small.
// It is part of the lists' names, which are stored, so it must not change.
const shards = 16

// group is the way in which a workload pulls. Workloads of one group share lists.
type group struct {
	namespace          string // empty unless there are secrets
	secrets, platforms string // joined by commas
}

// imageOf is an image as one group pulls it.
type imageOf struct {
	group
	reference string
}

type use struct {
	by corev1.ObjectReference
	mention
}

func (c *Controller) watchWorkloads() {
	for _, resource := range slices.Concat(builtInWorkloads, c.custom) {
		c.views.workloads = append(c.views.workloads, watch(c, k8s.Query{Resource: resource}, workloadOf))
	}
	if !c.Namespaced {
		namespaces := k8s.Resource{Version: "v1", Resource: "namespaces"}
		c.views.namespaces = watch(c, k8s.Query{Resource: namespaces}, labelsOf)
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
			platforms[placed] = w.placement.platforms(c.Platforms, *c.nodes.Load())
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
			inScope[namespace[nameField]] = c.namespaces.Matches(namespace)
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

var serviceAccounts = k8s.Resource{Version: "v1", Resource: "serviceaccounts"}

// groupOf also reports whether the API could say which secrets the workload has.
func (c *Controller) groupOf(ctx context.Context, w workload, platforms []string) (g group, known bool) {
	g = group{platforms: strings.Join(platforms, ",")}
	known = true
	secrets := w.secrets
	// A pod gets its account's secrets only if it names none.
	if len(secrets) == 0 && w.account != "" {
		var err error
		secrets, err = c.accounts.Get(w.object.Namespace+"/"+w.account, func() ([]string, error) {
			account, err := k8s.Get[corev1.ServiceAccount](ctx, c.client, serviceAccounts, w.object.Namespace, w.account)
			return namesOf(account.ImagePullSecrets), err
		})
		known = err == nil || apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
	}
	if len(secrets) > 0 {
		g.namespace = w.object.Namespace
		g.secrets = strings.Join(secrets, ",")
	}
	return g, known
}

func (g group) secretNames() []string {
	return strings.FieldsFunc(g.secrets, func(r rune) bool { return r == ',' })
}

func (i imageOf) key(source string) warmers.Key {
	name := discoveredPrefix + strings.ReplaceAll(i.platforms, "/", "-") + ":"
	name += i.secrets
	if i.secrets == "" {
		name += strconv.Itoa(int(crc32.ChecksumIEEE([]byte(i.reference)) % shards))
	}
	return warmers.Key{Source: source, Namespace: i.namespace, Name: name}
}

func (c *Controller) listsOf(source string, images iter.Seq[imageOf]) map[warmers.Key]warmers.Spec {
	lists := map[warmers.Key]warmers.Spec{}
	byReference := func(a, b imageOf) int { return strings.Compare(a.reference, b.reference) }
	for _, image := range slices.SortedFunc(images, byReference) {
		key := image.key(source)
		lists[key] = warmers.Spec{
			Images:      append(lists[key].Images, imagelist.Image{Reference: image.reference}),
			Discovered:  true,
			Platforms:   strings.Split(image.platforms, ","),
			PullSecrets: image.secretNames(),
			Refresh:     c.Refresh.String(),
		}
	}
	return lists
}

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
