package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/layout"
)

// Annotations of an exported layout, beside the standard name.
const (
	containerdName = "io.containerd.image.name"
	// platformsNote, on the index, lists the platforms that were warmed.
	platformsNote = "dev.larder.platforms"
	// An entry with attachedTo is not declared itself. It belongs to that image, under the tag in attachedAs.
	attachedTo = "dev.larder.attached-to"
	attachedAs = "dev.larder.attached-as"
)

// ErrNotReady is the error for exporting a list whose images are not all complete.
var ErrNotReady = errors.New("the list is not ready")

// Export checks that a list is ready, and returns the function that writes its images as a layout.
func (c *Catalog) Export(ctx context.Context, list lists.Status) (write func(io.Writer) error, err error) {
	if list.State != lists.Ready {
		state := strings.TrimSuffix(string(list.State)+": "+list.Detail, ": ")
		return nil, fmt.Errorf("%w: it is %s", ErrNotReady, state)
	}
	index := layout.Index{Annotations: map[string]string{platformsNote: strings.Join(list.Platforms, ",")}}
	repoOf := map[oci.Digest]oci.Repo{}
	for _, image := range list.Images {
		pin := c.Pins.Of(list.Key, image.Reference)
		ref, _ := oci.ParseReference(image.Reference) // It is warm, so it is well-formed.
		entries, err := c.entriesOf(ctx, image.Reference, ref, pin)
		if err != nil {
			return nil, err
		}
		index.Manifests = append(index.Manifests, entries...)
		for _, d := range pin.Digests {
			repoOf[d] = ref.Repo
		}
	}

	open := func(d oci.Digest) (io.ReadCloser, int64, error) {
		repo, pinned := repoOf[d]
		if !pinned {
			return nil, 0, fs.ErrNotExist // It is another platform's.
		}
		content, size, err := c.open(ctx, repo, d)
		if err != nil {
			// The cause is not wrapped, since fs.ErrNotExist would leave the part out in silence.
			return nil, 0, fmt.Errorf("%s has been lost: %s", d, err.Error())
		}
		return content, size, nil
	}
	return func(out io.Writer) error { return layout.Write(out, index, open) }, nil
}

// entriesOf returns the index's entries for an image and for what is attached to it.
func (c *Catalog) entriesOf(ctx context.Context, name string, ref oci.Reference, pin storage.Pin) ([]oci.Descriptor, error) {
	entries := []oci.Descriptor{
		{Digest: pin.Root, Annotations: map[string]string{v1.AnnotationRefName: name, containerdName: name}},
	}
	for _, tag := range pin.Tags {
		if tag.Tag != ref.Tag {
			annotations := map[string]string{attachedTo: name, attachedAs: tag.Tag}
			entries = append(entries, oci.Descriptor{Digest: tag.Digest, Annotations: annotations})
		}
	}
	for i, entry := range entries {
		manifest, err := c.Mirror.As(nil).Held().Manifest(ctx, oci.Reference{Repo: ref.Repo, Digest: entry.Digest})
		if err != nil {
			return nil, fmt.Errorf("%w: %s is private, which an import would not keep it, or has lost a manifest",
				ErrNotReady, name)
		}
		entries[i].MediaType = manifest.MediaType
		entries[i].Size = int64(len(manifest.Body))
	}
	return entries, nil
}

// open reads pinned content from the local disk, or else from the object store.
func (c *Catalog) open(ctx context.Context, repo oci.Repo, d oci.Digest) (io.ReadCloser, int64, error) {
	file, err := c.Store.Read(d)
	if err == nil {
		return file, file.Size, nil
	}
	if !c.Pins.ObjectStoreUp() {
		return nil, 0, err
	}
	size, err := c.Mirror.Inventory().StatBlob(ctx, repo, d)
	if err != nil {
		return nil, 0, err
	}
	content, err := c.Mirror.Inventory().ReadBlob(ctx, repo, d)
	return content, size, err
}
