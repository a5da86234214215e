package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/layout"
	"github.com/larder/larder/warmers/preflight"
)

// maxSuggestions limits the digests that an error offers in place of an unknown tag.
const maxSuggestions = 10

// ErrNotExportable is the error for exporting an image that is incomplete or private.
var ErrNotExportable = errors.New("the image cannot be exported")

// ExportImage checks that an image is public, and complete for at least one platform. It returns the
// function that writes all that is cached of the image as a layout. No upstream is asked.
func (c *Catalog) ExportImage(ctx context.Context, ref oci.Reference) (write func(io.Writer) error, err error) {
	source := c.publicContent()
	root, complete, err := findComplete(ctx, source, ref)
	if err != nil {
		return nil, c.explainRefusal(ctx, ref, err)
	}

	name := ref.String()
	index := layout.Index{
		Annotations: map[string]string{platformsNote: strings.Join(complete.platforms, ",")},
		Manifests: []oci.Descriptor{{
			MediaType:   root.MediaType,
			Digest:      root.Digest,
			Size:        int64(len(root.Body)),
			Annotations: map[string]string{v1.AnnotationRefName: name, containerdName: name},
		}},
	}
	open := func(d oci.Digest) (io.ReadCloser, int64, error) {
		content, size, err := source.open(ctx, ref.Repo, d)
		switch {
		case err == nil:
			return content, size, nil
		case complete.parts[d]:
			// The cause is not wrapped, since fs.ErrNotExist would leave the part out in silence.
			return nil, 0, fmt.Errorf("%s has been lost: %s", d, err.Error())
		}
		return nil, 0, fs.ErrNotExist // It is another platform's.
	}
	return func(out io.Writer) error {
		// This may be the last copy, and no list need be keeping it from eviction.
		for d := range complete.parts {
			unpin := c.Pins.PinForImport(d)
			defer unpin()
		}
		return layout.Write(out, index, open)
	}, nil
}

// completePlatforms is the platforms for which an image is complete, and the content that they need.
type completePlatforms struct {
	platforms []string
	parts     map[oci.Digest]bool
}

func (c *completePlatforms) add(platform string, image preflight.Image) {
	c.platforms = append(c.platforms, platform)
	for _, part := range image.Parts() {
		c.parts[part.Digest] = true
	}
}

// findComplete fails with [oci.NotFound] if the source lacks the top manifest, and
// with a [*preflight.Failure] if no platform is complete.
func findComplete(
	ctx context.Context, source preflight.Source, ref oci.Reference,
) (root oci.Manifest, complete completePlatforms, err error) {
	ref.Digest, err = source.Resolve(ctx, ref)
	if err != nil {
		return root, complete, err
	}
	root, err = source.Manifest(ctx, ref)
	if err != nil {
		return root, complete, err
	}

	complete.parts = map[oci.Digest]bool{}
	image := preflight.NewChecker(source, preflight.Options{}).Walk(ctx, ref)
	if image.Failure == nil {
		complete.add("all", image)
		return root, complete, nil
	}

	failure := image.Failure
	for _, platform := range platformsIn(ctx, source, ref.Repo, image.Manifests) {
		options := preflight.Options{Platforms: []oci.Platform{platform}}
		one := preflight.NewChecker(source, options).Walk(ctx, ref)
		switch {
		case one.Failure == nil:
			complete.add(platform.String(), one)
		case one.Failure.Verdict == preflight.BlobMissing && failure.Verdict != preflight.BlobMissing:
			failure = one.Failure // A platform that was begun says more than one that nobody asked for.
		}
	}
	if len(complete.platforms) == 0 {
		return root, complete, failure
	}
	return root, complete, nil
}

// platformsIn lists the platforms that the indexes among some manifests name.
func platformsIn(
	ctx context.Context, source preflight.Source, repo oci.Repo, manifests []preflight.Part,
) (platforms []oci.Platform) {
	for _, part := range manifests {
		manifest, _ := source.Manifest(ctx, oci.Reference{Repo: repo, Digest: part.Digest})
		links, _ := manifest.Links() // One that has been evicted since has none.
		for _, entry := range links.Manifests {
			if entry.Platform == nil {
				continue
			}
			platform := oci.PlatformOf(*entry.Platform)
			if platform.Real() && !slices.Contains(platforms, platform) {
				platforms = append(platforms, platform)
			}
		}
	}
	return platforms
}

// explainRefusal says why the public content is not enough for an image.
func (c *Catalog) explainRefusal(ctx context.Context, ref oci.Reference, cause error) error {
	failure, incomplete := errors.AsType[*preflight.Failure](cause)
	_, _, err := findComplete(ctx, c.Mirror.Inventory(), ref)
	_, partlyCached := errors.AsType[*preflight.Failure](err)
	switch {
	case err == nil, partlyCached && !incomplete:
		return fmt.Errorf("%w: %s is private, and an import would make it public", ErrNotExportable, ref)
	case incomplete:
		detail := strings.Replace(failure.Detail, "not in the repository", "not in the cache", 1)
		return fmt.Errorf("%w: %s is not complete for any platform: %s", ErrNotExportable, ref, detail)
	}

	// The mirror forgets a tag once the upstream has refused it, but the image stays.
	untagged := c.untaggedImages(ctx, ref.Repo)
	if ref.Digest == "" && len(untagged) > 0 {
		return oci.Errorf(oci.NotFound, "%s is not in the cache under that tag; these have no tag, last used first: %s",
			ref, strings.Join(untagged, ", "))
	}
	return oci.Errorf(oci.NotFound, "%s is not an image in the cache", ref)
}

// untaggedImages names the most recently used images of a repository that no tag leads to.
func (c *Catalog) untaggedImages(ctx context.Context, repo oci.Repo) (names []string) {
	images := slices.DeleteFunc(c.readGraph(ctx).images, func(image oci.Reference) bool {
		return image.Repo != repo || image.Tag != ""
	})
	slices.SortStableFunc(images, func(a, b oci.Reference) int {
		first, _ := c.Store.Peek(a.Digest)
		second, _ := c.Store.Peek(b.Digest)
		return second.LastUse.Compare(first.LastUse)
	})
	for _, image := range images[:min(len(images), maxSuggestions)] {
		names = append(names, image.String())
	}
	return names
}
