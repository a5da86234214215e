package catalog

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/pinning"
	"github.com/larder/larder/warmers/layout"
	"github.com/larder/larder/warmers/preflight"
)

// Imported is the images of a layout, once they are stored.
type Imported struct {
	Spec lists.Spec
	// Versions are by reference.
	Versions map[string]pinning.Version
}

// entry is a line of a layout's index.
type entry struct {
	descriptor oci.Descriptor
	image      oci.Reference
	// tag is the one that the entry answers to, if any.
	tag string
	// attached is set for a signature or the like, which belongs to image.
	attached bool
}

// Import stores the images of a layout, and has declare make a list of them. Unless every
// one turns out complete, declare is not called and no tag changes.
func (c *Catalog) Import(ctx context.Context, stream io.Reader, declare func(Imported) error) error {
	archive, err := layout.NewReader(stream)
	if err != nil {
		return err
	}
	entries, err := c.readEntries(archive.Index)
	if err != nil {
		return err
	}
	content := newReceiver(c, entries)
	defer content.unpin()
	if err := content.receiveAll(ctx, archive); err != nil {
		return err
	}

	imported := importedFrom(entries, content)
	if platforms := archive.Index.Annotations[platformsNote]; platforms != "" {
		imported.Spec.Platforms = strings.Split(platforms, ",")
	}
	if err := c.checkComplete(ctx, imported); err != nil {
		return err
	}
	if err := declare(imported); err != nil {
		return err
	}
	for _, version := range imported.Versions {
		for _, tag := range version.Pin.Tags {
			c.Store.SetTag(tag.TagName, tag.Digest)
		}
	}
	return c.Store.Sync()
}

func (c *Catalog) readEntries(index layout.Index) (entries []entry, err error) {
	for _, descriptor := range index.Manifests {
		e, err := parseEntry(descriptor)
		if err != nil {
			return nil, err
		}
		if _, err := c.Mirror.Repo(e.image.Repo); err != nil {
			return nil, oci.Errorf(oci.Invalid, "%s: %w", e.image, err)
		}
		entries = append(entries, e)
	}
	if len(entries) == 0 {
		return nil, oci.Errorf(oci.Invalid, "the layout has no images")
	}
	return entries, nil
}

func parseEntry(d oci.Descriptor) (entry, error) {
	name := cmp.Or(d.Annotations[attachedTo], d.Annotations[containerdName], d.Annotations[v1.AnnotationRefName])
	image, err := oci.ParseReference(name)
	if err != nil || !strings.ContainsAny(name, "/:") {
		return entry{}, oci.Errorf(oci.Invalid, "the layout names %s %.300q, which is not a full image reference",
			d.Digest, name)
	}
	e := entry{descriptor: d, image: image, tag: d.Annotations[attachedAs], attached: d.Annotations[attachedTo] != ""}
	switch {
	case d.MediaType == "":
		return entry{}, oci.Errorf(oci.Invalid, "the layout gives no media type for %s", name)
	case e.attached && !oci.ValidTag(e.tag) && !isReferrersTag(e.tag):
		return entry{}, oci.Errorf(oci.Invalid, "%.200q is not a tag", e.tag)
	case !e.attached && image.Digest == "":
		e.tag = image.Tag
	case !e.attached && image.Digest != d.Digest:
		return entry{}, oci.Errorf(oci.Invalid, "the layout gives %s the digest %s", name, d.Digest)
	}
	return e, nil
}

func isReferrersTag(tag string) bool {
	subject, ok := strings.CutPrefix(tag, mirror.ReferrersTag(""))
	_, err := oci.ParseDigest(subject)
	return ok && err == nil
}

// importedFrom gives each image's repository its holdings, and returns the list and its versions.
func importedFrom(entries []entry, content *receiver) Imported {
	var images imagelist.List
	imported := Imported{Versions: map[string]pinning.Version{}}
	for _, e := range entries {
		reference := e.image.String()
		version := imported.Versions[reference]
		if e.attached {
			imported.Spec.Referrers = true
		} else {
			version.Pin.Root = e.descriptor.Digest
			images.Add(reference, imagelist.Source{})
		}
		if e.tag != "" {
			name := storage.TagName{Repo: e.image.Repo, Tag: e.tag}
			version.Pin.Tags = append(version.Pin.Tags, storage.PinnedTag{TagName: name, Digest: e.descriptor.Digest})
		}
		held := map[oci.Digest]bool{}
		content.hold(e.image.Repo, e.descriptor, held)
		version.Pin.Digests = slices.AppendSeq(version.Pin.Digests, maps.Keys(held))
		version.Needs = version.Pin.Digests
		version.Repo = e.image.Repo
		version.Confirmed = true
		imported.Versions[reference] = version
	}
	// Something may be attached to an image that is not in the layout.
	maps.DeleteFunc(imported.Versions, func(_ string, version pinning.Version) bool { return version.Pin.Root == "" })
	imported.Spec.Images = images.Images()
	return imported
}

func (c *Catalog) checkComplete(ctx context.Context, imported Imported) error {
	platforms := c.DefaultPlatforms()
	if names := imported.Spec.Platforms; len(names) > 0 {
		stated, err := oci.ParsePlatforms(names)
		if err != nil {
			return err
		}
		platforms = stated
	}
	checker := preflight.NewChecker(c.Mirror.As(nil).Held(), preflight.Options{Platforms: platforms})
	for _, image := range imported.Spec.Images {
		version := imported.Versions[image.Reference]
		failure := checker.Walk(ctx, oci.Reference{Repo: version.Repo, Digest: version.Pin.Root}).Failure
		if failure != nil {
			return oci.Errorf(oci.Invalid, "%s is not complete in the layout: %s", image.Reference, failure.Detail)
		}
	}
	return nil
}
