package fetch

import (
	"cmp"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/preflight"
)

const (
	// blobsAtOnce is how many blobs of an image are fetched at once, as by containerd.
	blobsAtOnce = 3
	// busyDelay is the wait before asking again for a blob while the mirror is busy with live pulls.
	busyDelay = 250 * time.Millisecond
)

// download gives the repository each part of an image, and returns the blobs that the object store has.
func (a *Attempt) download(repo mirror.Repo, image preflight.Image) (map[oci.Digest]bool, *preflight.Failure) {
	// The check has cached the manifests, but nothing pinned them then.
	for _, part := range image.Manifests {
		if _, _, err := repo.Manifest(a.ctx, part.Digest); err != nil {
			return nil, preflight.Explain(err, "manifest "+string(part.Digest), preflight.ManifestUnknown)
		}
		a.upload(part, storage.AsManifest)
	}
	a.job.Progress.Size.Store(sizeOf(image.Parts()))
	a.job.Progress.Fetched.Store(sizeOf(image.Manifests))

	blobs := uniqueParts(image.Blobs)
	failures := make([]*preflight.Failure, len(blobs))
	inObjectStore := make([]bool, len(blobs))
	var group background.Group
	group.SetLimit(blobsAtOnce)
	for i, part := range blobs {
		group.Go(func() {
			err := background.Catch(func() (err error) {
				inObjectStore[i], err = a.keepBlob(repo, part)
				return err
			})
			failures[i] = preflight.Explain(err, "blob "+string(part.Digest), preflight.BlobMissing)
		})
	}
	group.Wait()

	uploaded := map[oci.Digest]bool{}
	for i, part := range blobs {
		if inObjectStore[i] {
			uploaded[part.Digest] = true
		}
	}
	return uploaded, cmp.Or(failures...)
}

// keepBlob fetches a blob, and passes it on to the object store if there is one.
// A blob that is there already is fetched only into room that is unused.
func (a *Attempt) keepBlob(repo mirror.Repo, part preflight.Part) (inObjectStore bool, err error) {
	space := a.fetcher.Pins.Space()
	onDisk := len(space.Missing([]preflight.Part{part})) == 0
	if !onDisk && a.fetcher.Pins.ObjectStoreUp() {
		size, found := repo.InObjectStore(a.ctx, part.Digest)
		release, err := space.ClaimForUpload(a.ctx, part)
		if err != nil {
			return false, err
		}
		defer release()
		if found && size == part.Size && !space.FitsUnused(part) {
			a.job.Progress.Fetched.Add(part.Size)
			return true, nil
		}
	}
	if err := a.fetchBlob(repo, part); err != nil {
		return false, err
	}
	return a.upload(part, storage.AsBlob), nil
}

func (a *Attempt) fetchBlob(repo mirror.Repo, part preflight.Part) error {
	var counted int64
	progress := func(arrived int64) {
		a.job.Progress.Fetched.Add(arrived - counted)
		counted = arrived
	}
	for {
		err := repo.Fetch(a.ctx, part.Digest, progress)
		if err == nil {
			progress(part.Size)
			return nil
		}
		// A fetch that has joined a live pull has given up as early as that had to.
		worthWaiting := oci.KindOf(err) == oci.Overloaded || retry.ShouldWait(a.ctx, err)
		if !worthWaiting || !pause.For(a.ctx, busyDelay) {
			return err
		}
	}
}

// upload reports whether the object store has a part now. If not, the pin keeps it on disk until the next attempt.
func (a *Attempt) upload(part preflight.Part, role storage.Role) bool {
	if !a.fetcher.Pins.ObjectStoreUp() {
		return false
	}
	return a.fetcher.Uploader.Upload(a.ctx, a.job.Ref.Repo, part.Digest, role) == nil
}
