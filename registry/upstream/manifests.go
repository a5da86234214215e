package upstream

import (
	"context"
	"encoding/json"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/larder/larder/registry/oci"
)

// acceptManifests is fixed and complete, whatever the client asked for: for a
// type that is left out, GHCR answers 404 and Quay converts the image.
var acceptManifests = strings.Join([]string{
	oci.MediaTypeIndex, oci.MediaTypeManifest, oci.MediaTypeDockerList, oci.MediaTypeDockerManifest,
	"application/vnd.oci.artifact.manifest.v1+json", "application/vnd.docker.distribution.manifest.v1+prettyjws", "*/*",
}, ", ")

// vagueTypes say nothing about what a manifest is.
var vagueTypes = []string{
	"", "text/plain", "text/html", "application/json", "application/octet-stream", "binary/octet-stream",
}

func (s source) manifestRequest(method string, ref oci.Reference) request {
	r := s.newRequest(method, "manifests", ref.Target())
	r.accept = acceptManifests
	return r
}

// Resolve asks by HEAD, which costs no Docker Hub quota, for the digest of a
// manifest. Where HEAD does not tell, as when the upstream lacks the method or
// the header, or refuses without a reason, the digest is empty: ask by GET.
func (o *Origin) Resolve(ctx context.Context, ref oci.Reference) (oci.Digest, error) {
	d, err := askInOrder(ctx, o, ref.Repo, func(ctx context.Context, s source) (oci.Digest, error) {
		return s.resolve(ctx, ref)
	})
	if headUnhelpful(err) {
		return "", nil
	}
	return d, err
}

func (s source) resolve(ctx context.Context, ref oci.Reference) (oci.Digest, error) {
	resp, err := s.endpoint.do(ctx, s.manifestRequest(http.MethodHead, ref))
	if status := statusOf(err); status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented {
		return "", nil
	}
	if err != nil {
		return "", headError{err}
	}
	discard(resp)

	d, _ := oci.ParseDigest(resp.Header.Get("Docker-Content-Digest"))
	if d == "" {
		return "", s.endpoint.checkNotAPage(ctx, resp)
	}
	if ref.Digest != "" && d != ref.Digest {
		return "", nil
	}
	return d, nil
}

// headError is the failure of a HEAD. If a GET follows it, only that one is counted.
type headError struct{ error }

func (u headError) Unwrap() error { return u.error }

// headUnhelpful reports whether a GET could do better, or say more. skopeo sends no HEAD at all.
func headUnhelpful(err error) bool {
	status := statusOf(err)
	return status != 0 && status != http.StatusTooManyRequests
}

// Manifest fetches a manifest and verifies it.
func (o *Origin) Manifest(ctx context.Context, ref oci.Reference) (oci.Manifest, error) {
	return askInOrder(ctx, o, ref.Repo, func(ctx context.Context, s source) (oci.Manifest, error) {
		return s.manifest(ctx, ref)
	})
}

func (s source) manifest(ctx context.Context, ref oci.Reference) (oci.Manifest, error) {
	body, header, err := s.endpoint.fetchDocument(ctx, s.manifestRequest(http.MethodGet, ref), oci.MaxManifestSize)
	if err != nil {
		return oci.Manifest{}, err
	}

	m := oci.Manifest{Body: body, Digest: ref.Digest}
	m.MediaType, _, _ = mime.ParseMediaType(header.Get("Content-Type"))
	if slices.Contains(vagueTypes, m.MediaType) {
		m.MediaType = oci.InferMediaType(body)
		if m.MediaType == "" {
			return oci.Manifest{}, s.notAManifest(header)
		}
	}

	// A signed schema 1 manifest's stated digest leaves out its signature.
	if m.Digest == "" && !m.Schema1() {
		m.Digest, _ = oci.ParseDigest(header.Get("Docker-Content-Digest"))
	}
	if m.Digest == "" {
		if !json.Valid(body) {
			return oci.Manifest{}, s.notAManifest(header)
		}
		m.Digest = oci.DigestOf(body)
	}

	if got := m.Digest.Algorithm().FromBytes(body); got != m.Digest {
		if m.Schema1() {
			return oci.Manifest{}, oci.Errorf(oci.Unsupported,
				"%s is a signed schema 1 manifest, which cannot be verified", m.Digest)
		}
		mismatch := oci.Errorf(oci.Corrupt, "the bytes sent for manifest %s hash to %s", m.Digest, got)
		if ref.Digest != "" || !json.Valid(body) {
			return oci.Manifest{}, mismatch
		}
		if err := s.confirmDigest(ctx, got, mismatch); err != nil {
			return oci.Manifest{}, err
		}
		m.Digest = got
	}
	return m, nil
}

// confirmDigest is for a tag whose bytes do not match the digest header, which skopeo ignores. They
// are taken unless the registry says, to a HEAD that costs no quota, that it has no such manifest.
func (s source) confirmDigest(ctx context.Context, d oci.Digest, mismatch error) error {
	_, err := s.resolve(ctx, oci.Reference{Digest: d})
	if oci.Refused(err) {
		return mismatch
	}
	return err
}

func (s source) notAManifest(header http.Header) error {
	return oci.Errorf(oci.Unreachable, "%s answered with %.100q, which is not a manifest; is the upstream's URL right?",
		s.endpoint.api.Host, header.Get("Content-Type"))
}

// Ping asks for a manifest that cannot exist. An upstream that accepts the
// login for repo answers 404, though so do some that do not.
func (o *Origin) Ping(ctx context.Context, repo oci.Repo) error {
	absent := oci.Reference{Repo: repo, Digest: oci.DigestOf(nil)}
	resp, err := o.home.do(ctx, o.homeSource(repo).manifestRequest(http.MethodHead, absent))
	if err == nil {
		discard(resp)
	}
	return err
}

// Knock is [Origin.Ping].
//
// Deprecated: Use [Origin.Ping].
func (o *Origin) Knock(ctx context.Context, repo oci.Repo) error { return o.Ping(ctx, repo) }
