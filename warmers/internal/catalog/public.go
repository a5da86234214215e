package catalog

import (
	"bytes"
	"cmp"
	"context"
	"io"

	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/storage"
)

// publicContent is a [preflight.Source] of what any client could pull with the upstream off. It
// looks at the other replicas too, since the requests of one pull are spread over them.
type publicContent struct {
	mirror.Held
	mirror *mirror.Mirror
	fleet  *peers.Fleet // nil for a server that runs alone
}

func (c *Catalog) publicContent() publicContent {
	return publicContent{Held: c.Mirror.As(nil).Held(), mirror: c.Mirror, fleet: c.Fleet}
}

func (p publicContent) Resolve(ctx context.Context, ref oci.Reference) (oci.Digest, error) {
	d, err := p.Held.Resolve(ctx, ref)
	if err == nil || p.fleet == nil {
		return d, err
	}
	tag := p.fleet.RecallTag(ctx, storage.TagName{Repo: ref.Repo, Tag: ref.Tag})
	if tag == (storage.Tag{}) {
		return "", err
	}
	return cmp.Or(tag.Whole, tag.Latest), nil
}

func (p publicContent) Manifest(ctx context.Context, ref oci.Reference) (oci.Manifest, error) {
	if repo, err := p.mirror.Repo(ref.Repo); err == nil {
		repo.RecallManifest(ctx, ref.Digest)
	}
	return p.Held.Manifest(ctx, ref)
}

func (p publicContent) StatBlob(ctx context.Context, repo oci.Repo, d oci.Digest) (int64, error) {
	size, err := p.Held.StatBlob(ctx, repo, d)
	if err == nil {
		return size, nil
	}
	if other := p.findCopy(ctx, repo, d); other != nil {
		return other.Size, nil
	}
	return 0, err
}

func (p publicContent) ReadBlob(ctx context.Context, repo oci.Repo, d oci.Digest) (io.ReadCloser, error) {
	content, err := p.Held.ReadBlob(ctx, repo, d)
	if err == nil {
		return content, nil
	}
	if other := p.findCopy(ctx, repo, d); other != nil {
		return other.Open(ctx, 0, isPublicBlob)
	}
	return nil, err
}

func (p publicContent) findCopy(ctx context.Context, repo oci.Repo, d oci.Digest) *mirror.Copy {
	if p.fleet == nil {
		return nil
	}
	return p.fleet.Find(ctx, mirror.Want{Repo: repo, Digest: d, Role: storage.AsBlob, Accept: isPublicBlob})
}

func isPublicBlob(h storage.Holding) bool { return h.Open && h.Role() == storage.AsBlob }

// open reads a manifest that a walk has brought here, or a blob, and gives its size.
func (p publicContent) open(ctx context.Context, repo oci.Repo, d oci.Digest) (io.ReadCloser, int64, error) {
	manifest, err := p.Held.Manifest(ctx, oci.Reference{Repo: repo, Digest: d})
	if err == nil {
		return io.NopCloser(bytes.NewReader(manifest.Body)), int64(len(manifest.Body)), nil
	}
	size, err := p.StatBlob(ctx, repo, d)
	if err != nil {
		return nil, 0, err
	}
	content, err := p.ReadBlob(ctx, repo, d)
	return content, size, err
}
