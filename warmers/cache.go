package warmers

import (
	"context"
	"io"

	"github.com/larder/larder/internal/paging"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/catalog"
	"github.com/larder/larder/warmers/internal/lists"
)

// CachedImage is an image of which the mirror holds at least the top manifest.
type CachedImage catalog.CachedImage

// Images lists what the cache holds.
func (w *Warmer) Images(ctx context.Context) []CachedImage {
	images := []CachedImage{}
	for _, image := range w.catalog.Images(ctx) {
		images = append(images, CachedImage(image))
	}
	return images
}

// SearchCache gives a page of the repositories that have a cached image whose reference contains text.
func (w *Warmer) SearchCache(ctx context.Context, text string, page paging.Page) catalog.Found {
	return w.catalog.Search(ctx, text, page)
}

// CachedRepository gives a page of one repository's cached images whose references contain text.
func (w *Warmer) CachedRepository(ctx context.Context, repo oci.Repo, text string, page paging.Page) catalog.Repository {
	return w.catalog.Repository(ctx, repo, text, page)
}

// Verify hashes the whole store. If anything was damaged, every list is refreshed.
func (w *Warmer) Verify(ctx context.Context) (storage.Verification, error) {
	result, err := w.Store.Verify(ctx)
	if len(result.Damaged) > 0 {
		for _, list := range w.lists.Lists() {
			_ = w.Refresh(Key(list.Key)) // It may have been deleted since.
		}
	}
	return result, err
}

// Purge removes a tag, or a digest with all its tags, and whatever no other
// image needs, everywhere. It returns the bytes freed on the replicas' disks.
func (w *Warmer) Purge(ctx context.Context, ref oci.Reference) (int64, error) {
	return w.catalog.Purge(ctx, ref)
}

// Export checks that a list is ready, and returns the function that writes its images as a layout.
func (w *Warmer) Export(ctx context.Context, key Key) (func(io.Writer) error, error) {
	status, err := w.reconciler.Await(ctx, lists.Key(key), 0)
	if err != nil {
		return nil, err
	}
	return w.catalog.Export(ctx, status)
}

// ExportImage checks that a cached image is public, and complete for at least one
// platform. It returns the function that writes the image as a layout.
func (w *Warmer) ExportImage(ctx context.Context, ref oci.Reference) (func(io.Writer) error, error) {
	return w.catalog.ExportImage(ctx, ref)
}

// Import stores the images of a layout and makes a list of them. Unless every
// one turns out complete, no list and no tag changes.
func (w *Warmer) Import(ctx context.Context, key Key, stream io.Reader) error {
	return w.catalog.Import(ctx, stream, func(imported catalog.Imported) error {
		if _, err := w.editor.Put(w.ctx, lists.Key(key), imported.Spec, nil); err != nil {
			return err
		}
		if err := w.reconciler.Adopt(lists.Key(key), imported.Versions); err != nil {
			return err
		}
		// The other replicas then find the images here.
		return w.Refresh(key)
	})
}
