package preflight

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
)

// maxBundleSize limits a bundle, both packed and unpacked. OLM's own limit is about 1 MiB packed.
const maxBundleSize = 64 << 20

// ReadBundle adds to list the images that the manifests in an OLM bundle image
// declare. If the bundle itself does not pull, the error is a [*Failure].
func ReadBundle(ctx context.Context, source Source, ref oci.Reference, list *imagelist.List) error {
	ctx = retry.Patiently(ctx)
	c := NewChecker(source, Options{}) // A bundle is data, so its platform means nothing.
	image := c.Check(ctx, ref)
	if image.Failure != nil {
		return image.Failure
	}
	layers, err := c.firstLayers(ctx, ref.Repo, image.Digest)
	if err != nil {
		return err
	}
	bundle := empty.Image
	room := int64(maxBundleSize)
	for i, d := range layers {
		room -= d.Size
		if room < 0 {
			return fmt.Errorf("%s is not a bundle: it is larger than %d MiB", ref, maxBundleSize>>20)
		}
		var layer bytes.Buffer
		if _, err := c.copyBlob(ctx, &layer, ref.Repo, d); err != nil {
			return Explain(err, fmt.Sprintf("layer %d of %d (%s)", i+1, len(layers), d.Digest), BlobMissing)
		}
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(layer.Bytes())), nil }
		packed, err := tarball.LayerFromOpener(open)
		if err == nil {
			bundle, err = mutate.AppendLayers(bundle, packed)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", ref, err)
		}
	}
	files := mutate.Extract(bundle)
	defer files.Close() //nolint:errcheck // Only read.
	return readManifests(io.LimitReader(files, maxBundleSize), ref, list)
}

// firstLayers follows indexes to their first image.
func (c *Checker) firstLayers(ctx context.Context, repo oci.Repo, d oci.Digest) ([]oci.Descriptor, error) {
	for range maxIndexDepth + 1 {
		m, err := c.manifest(ctx, repo, d)
		if err != nil {
			return nil, Explain(err, "manifest "+string(d), ManifestUnknown)
		}
		links, err := m.Links()
		isImage := func(entry oci.Descriptor) bool { return platformOf(entry).OS != "unknown" }
		i := slices.IndexFunc(links.Manifests, isImage)
		if err != nil || i < 0 {
			return links.Layers, err
		}
		d = links.Manifests[i].Digest
	}
	return nil, failuref(Unsupported, "its indexes are nested too deeply")
}

func readManifests(archive io.Reader, ref oci.Reference, list *imagelist.List) error {
	files := tar.NewReader(archive)
	found := false
	for {
		header, err := files.Next()
		switch {
		case errors.Is(err, io.EOF) && found:
			return nil
		case errors.Is(err, io.EOF):
			return fmt.Errorf("%s is not a bundle: it has no files under manifests/", ref)
		case err != nil:
			return fmt.Errorf("%s cannot be unpacked within %d MiB: %w", ref, maxBundleSize>>20, err)
		}
		name := path.Join("/", header.Name)
		if header.Typeflag == tar.TypeReg && path.Dir(name) == "/manifests" {
			found = true
			if err := list.Read(ref.String()+name, files); err != nil {
				return err
			}
		}
	}
}
