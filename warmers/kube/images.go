package kube

import (
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/assess"
	"github.com/larder/larder/warmers/preflight"
)

// listedImage is an image that a declared list holds.
type listedImage struct {
	status    warmers.ImageStatus
	platforms []string
	namespace string
	secrets   []string
}

// listedImages gives the warm images of the declared lists, by reference.
func (c *Controller) listedImages(statuses map[warmers.Key]warmers.Status) map[string][]listedImage {
	secrets := c.declaredSecrets()
	listed := map[string][]listedImage{}
	for key, list := range statuses {
		for _, image := range list.Images {
			if prefixOf(key) != discoveredPrefix && image.State == warmers.Warm {
				l := listedImage{status: image, platforms: list.Platforms, namespace: key.Namespace, secrets: secrets[key]}
				listed[image.Reference] = append(listed[image.Reference], l)
			}
		}
	}
	return listed
}

// serves reports whether a workload that pulls in that way could pull this copy.
func (l listedImage) serves(g group) bool {
	sameLogins := len(l.secrets) > 0 && l.namespace == g.namespace && containsAll(g.secretNames(), l.secrets)
	hasPlatforms := slices.Contains(l.platforms, "all") || containsAll(l.platforms, strings.Split(g.platforms, ","))
	return hasPlatforms && (!l.status.Private || sameLogins)
}

// imagesOf gathers what is known of a workload's images, for their assessment.
func (c *Controller) imagesOf(
	p puller, statuses map[warmers.Key]warmers.Status, listed map[string][]listedImage,
) []assess.Image {
	images := make([]assess.Image, len(p.images))
	for i, m := range p.images {
		notMirrored := c.whyNotMirrored(m)
		image := assess.Image{
			Reference:      m.Reference,
			RegistryOnNode: m.registryOnNode(),
			Invalid:        m.Invalid,
			Unused:         m.unused,
			NamesMirror:    m.namesMirror,
			Refusal:        ruleIn(notMirrored),
			Mirrored:       notMirrored == nil,
			Selected:       p.selected,
			SecretErr:      c.client.LastSecretError(p.namespace, p.secretNames()),
		}
		if apierrors.IsForbidden(p.accountErr) {
			image.UnreadableAccount = unreadableAccount(p.workload)
		}
		discovered := imageOf{p.group, m.Reference}
		list := discovered.key(warmers.FromCluster)
		image.Status, _ = imageStatus(statuses[list], m.Reference)
		image.ListErr = c.refused[list]
		for _, l := range listed[m.Reference] {
			if l.serves(p.group) {
				image.Status = l.status
			}
		}
		image.Lacks = c.platformsLacking(discovered, image.Status, statuses[list].Checked)
		images[i] = image
	}
	return images
}

// imageOnPlatform is a question to the cache, whose answer holds until the image is checked again.
type imageOnPlatform struct {
	imageOf
	platform oci.Platform
	held     oci.Digest
	checked  time.Time
}

// platformsLacking gives the nodes' platforms for which a warm image has nothing. A discovered image
// is warm once it has any of its platforms, and a check of the upstream then warns of the others.
func (c *Controller) platformsLacking(image imageOf, s warmers.ImageStatus, checked time.Time) (lacking []oci.Platform) {
	all := image.platforms == "all"
	wanted := strings.Split(image.platforms, ",")
	hasEach := !all && (len(wanted) == 1 || s.Verdict == preflight.OK && len(s.Warnings) == 0)
	if s.State != warmers.Warm || hasEach {
		return nil
	}
	for platform := range *c.pools.Load() {
		concerned := platform.Real() && (all || slices.Contains(wanted, platform.String()))
		if concerned && !c.holdsFor(imageOnPlatform{image, platform, s.HeldDigest, checked}) {
			lacking = append(lacking, platform)
		}
	}
	slices.SortFunc(lacking, func(a, b oci.Platform) int { return strings.Compare(a.String(), b.String()) })
	return lacking
}

func (c *Controller) holdsFor(question imageOnPlatform) bool {
	held, known := c.platformsHeld.Get(question)
	if known {
		return held
	}
	ref, _ := oci.ParseReference(question.reference) // It is warm, so it is well-formed.
	ref.Digest = question.held
	keyring, _ := c.Keyring(c.ctx, question.namespace, question.secretNames()) // A public image needs none.
	held = c.checks.Holds(c.ctx, ref, preflight.Options{Platforms: []oci.Platform{question.platform}}, keyring)
	c.platformsHeld.Add(question, held)
	return held
}
