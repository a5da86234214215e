package preflight

import (
	"context"
	"io"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
)

// Verifier checks the signatures of images against a policy.
type Verifier interface {
	// Covers reports whether the policy wants a repository's images to be signed.
	Covers(repo oci.Repo) bool
	// Verify returns nil if the manifest with that digest is signed as the policy wants.
	Verify(ctx context.Context, from Attachments, d oci.Digest) *Failure
}

// Attachments reads what is attached to the images of one repository, within a checker's limits.
type Attachments struct {
	Repo    oci.Repo
	checker *Checker
}

// referrersSource is a [Source] that has the referrers API.
type referrersSource interface {
	Referrers(ctx context.Context, repo oci.Repo, subject oci.Digest) (oci.Manifest, error)
}

// Referrers returns the index of the manifests that refer to subject.
func (a Attachments) Referrers(ctx context.Context, subject oci.Digest) (oci.Manifest, error) {
	source, hasAPI := a.checker.source.(referrersSource)
	if !hasAPI {
		return oci.Manifest{}, oci.Errorf(oci.NotFound, "no referrers API")
	}
	return ask(ctx, a.checker, a.Repo, func() (oci.Manifest, error) { return source.Referrers(ctx, a.Repo, subject) })
}

// Tagged returns the manifest that a tag names.
func (a Attachments) Tagged(ctx context.Context, tag string) (oci.Manifest, error) {
	d, err := a.checker.resolve(ctx, a.Repo, tag)
	if err != nil {
		return oci.Manifest{}, err
	}
	return a.Manifest(ctx, d)
}

// Manifest returns a verified manifest.
func (a Attachments) Manifest(ctx context.Context, d oci.Digest) (oci.Manifest, error) {
	return a.checker.manifest(ctx, a.Repo, d)
}

// Blob returns a verified blob. The caller must have checked that its stated size is small.
func (a Attachments) Blob(ctx context.Context, blob oci.Descriptor) ([]byte, error) {
	return ask(ctx, a.checker, a.Repo, func() ([]byte, error) {
		body, err := a.checker.source.ReadBlob(ctx, a.Repo, blob.Digest)
		if err != nil {
			return nil, err
		}
		defer body.Close() //nolint:errcheck // Only read.
		content, err := io.ReadAll(io.LimitReader(body, blob.Size+1))
		if err == nil && blob.Digest.Algorithm().FromBytes(content) != blob.Digest {
			err = oci.Errorf(oci.Corrupt, "blob %s has the wrong bytes", blob.Digest)
		}
		return content, err
	})
}

// verify puts a signature's failure before any other, since that holds for every platform.
func (c *Checker) verify(ctx context.Context, repo oci.Repo, image Image) *Failure {
	verifier := c.options.Verifier
	if verifier == nil || len(image.Manifests) == 0 || !verifier.Covers(repo) {
		return image.Failure
	}
	failure := verifier.Verify(retry.Patiently(ctx), Attachments{Repo: repo, checker: c}, image.Digest)
	return worst(failure, image.Failure)
}
