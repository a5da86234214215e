package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/layout"
)

// receiver stores the content of a layout as it streams in. What it stores is open to all the mirror's clients.
type receiver struct {
	catalog *Catalog
	// expected is the content that the index, or a manifest before it, has named.
	expected map[oci.Digest]storage.Holding
	// received has the content that has come, with what it names.
	received map[oci.Digest][]oci.Descriptor
	unpins   []func()
}

func newReceiver(catalog *Catalog, entries []entry) *receiver {
	r := &receiver{
		catalog:  catalog,
		expected: map[oci.Digest]storage.Holding{},
		received: map[oci.Digest][]oci.Descriptor{},
	}
	for _, e := range entries {
		r.expected[e.descriptor.Digest] = openHolding(e.image.Repo, e.descriptor)
	}
	return r
}

func openHolding(repo oci.Repo, d oci.Descriptor) storage.Holding {
	return storage.Holding{Repo: repo, MediaType: d.MediaType, Open: true}
}

// unpin lets go of the content. By then its list has pinned it, or the import has failed.
func (r *receiver) unpin() {
	for _, unpin := range r.unpins {
		unpin()
	}
}

func (r *receiver) receiveAll(ctx context.Context, archive *layout.Reader) error {
	for {
		d, size, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return oci.Errorf(oci.Invalid, "%w", err)
		}
		holding, wanted := r.expected[d]
		if !wanted {
			continue
		}
		r.unpins = append(r.unpins, r.catalog.Pins.PinForImport(d))
		err = r.store(ctx, archive, d, size, holding)
		if oci.KindOf(err) == oci.NoSpace {
			return fmt.Errorf("%s: %w", d, err)
		}
		if err != nil {
			return oci.Errorf(oci.Invalid, "%s: %w", d, err)
		}
		r.received[d] = nil
		if holding.Role() == storage.AsManifest {
			r.expectLinks(ctx, d, holding.Repo)
		}
	}
}

func (r *receiver) store(ctx context.Context, content io.Reader, d oci.Digest, size int64, holding storage.Holding) error {
	store := r.catalog.Store
	if other := store.Filling(d); other != nil {
		_, _ = other.Await(ctx, math.MaxInt64) // Whether it worked shows below.
	}
	if r.reuseOpenCopy(d, holding) {
		return nil
	}
	fill, err := store.Create(d, size, holding)
	if err != nil {
		return err
	}
	if _, err := io.Copy(io.NewOffsetWriter(fill, 0), content); err != nil {
		fill.Abort(err)
		return err
	}
	return fill.Commit()
}

// reuseOpenCopy passes over a private copy. Naming its digest must not make it open: for that the bytes have to come.
func (r *receiver) reuseOpenCopy(d oci.Digest, holding storage.Holding) (reused bool) {
	store := r.catalog.Store
	file, err := store.Read(d) // This drops a record whose file is gone.
	if err != nil || file.Close() != nil {
		return false
	}
	_, reused = store.Reuse(d, holding, func(other storage.Holding) bool { return other.Open })
	return reused
}

func (r *receiver) expectLinks(ctx context.Context, d oci.Digest, repo oci.Repo) {
	manifest, _ := r.catalog.Mirror.As(nil).Held().Manifest(ctx, oci.Reference{Repo: repo, Digest: d})
	links, _ := manifest.Links() // An opaque manifest has none.
	for _, child := range links.Manifests {
		child.MediaType = cmp.Or(child.MediaType, oci.MediaTypeManifest)
		r.received[d] = append(r.received[d], child)
	}
	for _, blob := range links.Blobs() {
		blob.MediaType = "" // Only a manifest's holding has a media type.
		r.received[d] = append(r.received[d], blob)
	}
	for _, child := range r.received[d] {
		r.expected[child.Digest] = openHolding(repo, child)
	}
}

// hold gives a repository a holding of some content and of all below it that has come, and adds those digests to held.
func (r *receiver) hold(repo oci.Repo, d oci.Descriptor, held map[oci.Digest]bool) {
	children, received := r.received[d.Digest]
	if !received || held[d.Digest] {
		return
	}
	held[d.Digest] = true
	r.catalog.Store.Hold(d.Digest, openHolding(repo, d))
	for _, child := range children {
		r.hold(repo, child, held)
	}
}
