package kube

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// puller is a workload, or one of its revisions, with the way in which it pulls.
type puller struct {
	*workload
	group
	// selected is set if discovery's selectors take it in.
	selected bool
	// accountErr says why the secrets of its service account are not known.
	accountErr error
}

type use struct {
	by corev1.ObjectReference
	mention
}

func (c *Controller) watchWorkloads() {
	reader := newWorkloadReader()
	for _, resource := range slices.Concat(builtInWorkloads, c.custom) {
		c.views.workloads = append(c.views.workloads, watch(c, k8s.Query{Resource: resource}, reader.read))
	}
}

// discover warms what it can see, but drops nothing until it has seen all.
func (c *Controller) discover() {
	if view := c.views.namespaces; c.Discover && view != nil && !view.Synced() {
		return
	}
	complete := true
	for _, view := range c.views.workloads {
		if !view.Synced() && view.Failure() == "" {
			return
		}
		complete = complete && view.Synced()
	}

	c.pullers = c.findPullers()
	c.discovered = true
	c.users = map[imageOf][]use{}
	for _, p := range c.pullers {
		complete = complete && (p.accountErr == nil || apierrors.IsForbidden(p.accountErr))
		for _, m := range p.images {
			if p.selected && c.mirrors(m) {
				image := imageOf{p.group, m.Reference}
				c.users[image] = append(c.users[image], use{p.object, m})
			}
		}
	}

	wanted := c.listsOf(warmers.FromCluster, maps.Keys(c.users))
	if !complete {
		c.keepListed(wanted)
	}
	owned := func(key warmers.Key) bool { return complete && prefixOf(key) == discoveredPrefix }
	for key, err := range c.lists.Declare(warmers.FromCluster, owned, wanted) {
		c.refused[key] = err
		c.Log.Warn("discovered images cannot be warmed", "list", key.Name, "namespace", key.Namespace, "cause", err)
	}
}

// findPullers returns every workload, each followed by what its revisions and pods add to it.
func (c *Controller) findPullers() (pullers []puller) {
	namespaces := c.namespaceLabels()
	platforms := map[string][]string{} // by the terms of placement
	roots, children := c.workloadTree()
	c.rememberPods(roots, children)
	for _, root := range roots {
		// A namespace that the view has yet to show is left for the next round.
		namespace, seen := namespaces[root.object.Namespace]
		inScope := c.Namespaced || root.object.Namespace == "" || seen && c.namespaces.Matches(namespace)
		selected := inScope && c.workloads.Matches(root.labels)

		admitted := asAdmitted(root, children[root.object.UID])
		for _, w := range append([]*workload{admitted}, extraImages(admitted, children[root.object.UID])...) {
			terms := fmt.Sprint(w.placement.Terms)
			if platforms[terms] == nil {
				platforms[terms] = w.placement.Terms.Platforms(c.Platforms, *c.pools.Load())
			}
			p := puller{workload: c.pulledBy(w), selected: selected}
			p.group, p.accountErr = groupOf(w, platforms[terms], c.lastSecretsOf)
			pullers = append(pullers, p)
		}
	}
	return pullers
}

// pulledBy keeps the images that a workload needs in order to start.
func (c *Controller) pulledBy(w *workload) *workload {
	pulled := *w
	pulled.images = nil
	for _, m := range w.images {
		// An operator's images are often only in its variables, where an application's are mostly examples.
		if !m.ephemeral && (!m.inferred || w.account == "") {
			pulled.images = append(pulled.images, c.behindMirror(m))
		}
	}
	return &pulled
}

// behindMirror gives an image that names the mirror itself the name that it has upstream.
func (c *Controller) behindMirror(m mention) mention {
	host, rest, _ := strings.Cut(m.Reference, "/")
	if c.ExternalHost == "" || (&url.URL{Host: host}).Hostname() != c.ExternalHost {
		return m
	}
	if ref, err := oci.ParseReference(rest); err == nil {
		m.Reference = ref.String()
		m.namesMirror = true
	}
	return m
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

func (c *Controller) mirrors(m mention) bool { return c.whyNotMirrored(m) == nil }

func (c *Controller) whyNotMirrored(m mention) error {
	ref, err := oci.ParseReference(m.Reference)
	if err == nil {
		_, err = c.Mirror.Repo(ref.Repo)
	}
	return err
}

// ruleIn gives the text of err if that is a refusal by one of the mirror's rules, or else "".
func ruleIn(err error) string {
	if errors.Is(err, upstream.ErrRule) {
		return err.Error()
	}
	return ""
}
