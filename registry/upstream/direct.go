package upstream

import (
	"context"
	"io"

	"github.com/larder/larder/registry/oci"
)

// Direct sends each call to the origin that its reference names, with no cache between.
type Direct struct {
	Set    *Set
	Logins Logins
}

func (d Direct) origin(repo oci.Repo) (*Origin, error) {
	o, err := d.Set.OriginOf(repo)
	if err != nil {
		return nil, err
	}
	return o.As(d.Logins[repo.Host]), nil
}

// Resolve is [Origin.Resolve].
func (d Direct) Resolve(ctx context.Context, ref oci.Reference) (oci.Digest, error) {
	o, err := d.origin(ref.Repo)
	if err != nil {
		return "", err
	}
	return o.Resolve(ctx, ref)
}

// Manifest is [Origin.Manifest].
func (d Direct) Manifest(ctx context.Context, ref oci.Reference) (oci.Manifest, error) {
	o, err := d.origin(ref.Repo)
	if err != nil {
		return oci.Manifest{}, err
	}
	return o.Manifest(ctx, ref)
}

// StatBlob is [Origin.StatBlob].
func (d Direct) StatBlob(ctx context.Context, repo oci.Repo, digest oci.Digest) (int64, error) {
	o, err := d.origin(repo)
	if err != nil {
		return 0, err
	}
	return o.StatBlob(ctx, repo, digest)
}

// ReadBlob streams a whole blob, unverified.
func (d Direct) ReadBlob(ctx context.Context, repo oci.Repo, digest oci.Digest) (io.ReadCloser, error) {
	o, err := d.origin(repo)
	if err != nil {
		return nil, err
	}
	stream, err := o.newRemoteBlob(repo, digest, UnknownSize).open(ctx, span{end: ToEnd}, opening)
	if err != nil {
		return nil, err
	}
	return stream, nil
}

// Tags is [Origin.Tags].
func (d Direct) Tags(ctx context.Context, repo oci.Repo) ([]string, error) {
	o, err := d.origin(repo)
	if err != nil {
		return nil, err
	}
	return o.Tags(ctx, repo)
}

// Referrers is [Origin.Referrers].
func (d Direct) Referrers(ctx context.Context, repo oci.Repo, subject oci.Digest) (oci.Manifest, error) {
	o, err := d.origin(repo)
	if err != nil {
		return oci.Manifest{}, err
	}
	return o.Referrers(ctx, repo, subject)
}
