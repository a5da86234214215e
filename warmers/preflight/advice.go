package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/oci"
)

const (
	nearestTags = 5
	// adviceTimeout keeps a repository of very many tags from delaying the verdict.
	adviceTimeout = 3 * time.Second
)

// Check is Walk with any signature verified. It then asks what would help a person: which tags there are
// in place of a missing one, and whether a tag still names its pinned digest.
func (c *Checker) Check(ctx context.Context, ref oci.Reference) Image {
	image := c.Walk(ctx, ref)
	image.Failure = c.verify(ctx, ref.Repo, image)
	switch {
	case image.Failure == nil && ref.Tag != "" && ref.Digest != "":
		now, err := c.resolve(ctx, ref.Repo, ref.Tag)
		if oci.KindOf(err) == oci.NotFound {
			image.Warnings = append(image.Warnings, fmt.Sprintf("tag %q is gone; the digest still pulls", ref.Tag))
		} else if err == nil && now != ref.Digest {
			warning := fmt.Sprintf("tag %q has moved to %s; the digest still pulls", ref.Tag, now)
			image.Warnings = append(image.Warnings, warning)
		}
	case len(image.Manifests) == 0 && image.Failure.Verdict == ManifestUnknown:
		image.Failure.Detail += c.adviseOnTag(ctx, ref)
	}
	return image
}

func (c *Checker) adviseOnTag(ctx context.Context, ref oci.Reference) string {
	tags, err := c.tags.get(ref.Repo, func() ([]string, error) {
		ctx, cancel := context.WithTimeout(ctx, adviceTimeout)
		defer cancel()
		return ask(ctx, c, ref.Repo, func() ([]string, error) { return c.source.Tags(ctx, ref.Repo) })
	})
	if oci.Refused(err) {
		return "; the repository does not exist, or is private"
	}
	// Signatures and attestations are attached under such tags.
	tags = slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return strings.HasPrefix(tag, "sha256-") })
	if len(tags) == 0 || ref.Digest != "" {
		return ""
	}
	return "; the nearest tags are " + strings.Join(text.Nearest(ref.Tag, tags, nearestTags, 128), ", ")
}
