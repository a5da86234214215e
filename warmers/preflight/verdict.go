package preflight

import (
	"errors"
	"fmt"
	"slices"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
)

// Verdict is what the upstream says of an image.
type Verdict string

// The verdicts. All but OK and the last four mean that the image is broken.
const (
	OK               Verdict = "ok"
	ManifestUnknown  Verdict = "manifest-unknown"
	PlatformMissing  Verdict = "platform-missing"
	BlobMissing      Verdict = "blob-missing"
	DigestMismatch   Verdict = "digest-mismatch"
	InvalidReference Verdict = "invalid-reference"
	Unsupported      Verdict = "unsupported"
	Denied           Verdict = "denied"
	SignatureInvalid Verdict = "signature-invalid"
	RateLimited      Verdict = "rate-limited"
	Unreachable      Verdict = "unreachable"
	NotMirrored      Verdict = "not-mirrored"
	NoSpace          Verdict = "no-space"
)

// Broken reports whether the image is known not to pull from its upstream, or not to be signed as it must be.
func (v Verdict) Broken() bool {
	broken := []Verdict{
		ManifestUnknown, PlatformMissing, BlobMissing, DigestMismatch, InvalidReference, Unsupported, Denied,
		SignatureInvalid,
	}
	return slices.Contains(broken, v)
}

// Inconclusive reports whether the check could not find out if the image pulls.
func (v Verdict) Inconclusive() bool { return v == RateLimited || v == Unreachable || v == NotMirrored }

// Untold is the old name of [Verdict.Inconclusive].
//
// Deprecated: Use [Verdict.Inconclusive].
func (v Verdict) Untold() bool { return v.Inconclusive() }

// Failure is a broken link in an image, or one that could not be checked.
type Failure struct {
	Verdict Verdict
	Detail  string
	Cause   error
}

func (f *Failure) Error() string { return f.Detail }
func (f *Failure) Unwrap() error { return f.Cause }

func failuref(verdict Verdict, format string, args ...any) *Failure {
	return &Failure{Verdict: verdict, Detail: fmt.Sprintf(format, args...)}
}

// Explain turns the error from asking for what, such as "layer 2 of 5", into a
// failure. absent is the verdict if the upstream says that it has no such thing.
func Explain(err error, what string, absent Verdict) *Failure {
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*Failure](err); ok {
		return &Failure{Verdict: failure.Verdict, Detail: what + " " + failure.Detail}
	}
	if errors.Is(err, upstream.ErrRule) {
		return &Failure{Verdict: Denied, Detail: err.Error(), Cause: err}
	}
	failure := &Failure{Verdict: Unreachable, Detail: what + ": " + err.Error(), Cause: err}
	kind := oci.KindOf(err)
	if kind == oci.NotFound && !oci.Refused(err) {
		kind = oci.LoginRejected // With a working login it might be there.
	}
	switch kind {
	case oci.NotFound:
		failure.Verdict, failure.Detail = absent, what+" is not in the repository"
	case oci.Denied:
		failure.Verdict = Denied
		if !errors.Is(err, oci.ErrPolicy) {
			failure.Detail = fmt.Sprintf(
				"%s was denied, so the repository is private or does not exist: %v", what, err)
		}
	case oci.LoginRejected:
		failure.Verdict = Denied
		failure.Detail = fmt.Sprintf(
			"%s was denied: the login failed, and the repository is private or does not exist: %v", what, err)
	case oci.Corrupt:
		failure.Verdict = DigestMismatch
	case oci.Unsupported:
		failure.Verdict = Unsupported
	case oci.RateLimited:
		failure.Verdict = RateLimited
	case oci.NotMirrored:
		failure.Verdict, failure.Detail = NotMirrored, err.Error()
	case oci.NoSpace:
		failure.Verdict = NoSpace
	}
	return failure
}

// worst picks the first failure that is known to be broken, or else the first.
func worst(failures ...*Failure) (found *Failure) {
	for _, f := range failures {
		if f != nil && (found == nil || f.Verdict.Broken() && !found.Verdict.Broken()) {
			found = f
		}
	}
	return found
}
