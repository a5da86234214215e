package signatures

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/preflight"
)

const (
	// maxReads bounds the manifests and blobs that are read for one image, in each place that cosign may use.
	maxReads = 200
	// maxSignatureSize is far above a signature's. Only an attestation is larger.
	maxSignatureSize = 1 << 20

	legacySuffix = ".sig"
	// legacyArtifactType marks a signature of the older format that is attached as a referrer.
	legacyArtifactType = "application/vnd.dev.cosign.artifact.sig.v1+json"
)

var (
	errTooMany  = fmt.Errorf("only the first %d manifests and blobs that are attached to it were read", maxReads)
	errTooLarge = errors.New("a signature or attestation is over 1 MiB, and was not read")
)

// search looks for a signature of one image, wherever cosign may have put it.
type search struct {
	from    preflight.Attachments
	subject oci.Digest
	accept  func(candidate) error

	reads int
	// faults says what was wrong with each thing that was found.
	faults []string
	// inconclusive is set if something could not be asked for.
	inconclusive error
}

// run reports whether it found a signature that is accepted.
func (s *search) run(ctx context.Context) bool {
	tagged := func(tag string) func() (oci.Manifest, error) {
		return func() (oci.Manifest, error) { return s.from.Tagged(ctx, tag) }
	}
	referrers := func() (oci.Manifest, error) { return s.from.Referrers(ctx, s.subject) }
	fallbackTag := oci.FallbackTag(s.subject)
	return s.lookIn(ctx, referrers, s.amongReferrers) ||
		s.lookIn(ctx, tagged(fallbackTag+legacySuffix), s.amongLayers) ||
		s.lookIn(ctx, tagged(fallbackTag), s.amongReferrers)
}

// lookIn searches one place, which need not exist. Some registries deny what they do not have.
func (s *search) lookIn(
	ctx context.Context, place func() (oci.Manifest, error), among func(context.Context, oci.Manifest) bool,
) bool {
	m, err := place()
	switch {
	case err == nil:
		s.reads = 0
		return among(ctx, m)
	case oci.KindOf(err) != oci.NotFound:
		s.noteUnread(err)
	}
	return false
}

// noteUnread takes a failure that asking again would not change as a fault, and any other as inconclusive.
func (s *search) noteUnread(err error) {
	if kind := oci.KindOf(err); oci.Refused(err) || kind == oci.Corrupt || kind == oci.Unsupported {
		s.note(fmt.Errorf("no signature could be read: %.300w", err))
	} else {
		s.inconclusive = err
	}
}

func (s *search) note(fault error) {
	if !slices.Contains(s.faults, fault.Error()) {
		s.faults = append(s.faults, fault.Error())
	}
}

func (s *search) countRead() error {
	s.reads++
	if s.reads > maxReads {
		return errTooMany
	}
	return nil
}

func (s *search) amongReferrers(ctx context.Context, index oci.Manifest) bool {
	links, err := index.Links()
	if err != nil {
		s.noteUnread(err)
		return false
	}
	// What a list of referrers says of an entry only saves reading it. Nothing is trusted on its word.
	for _, entry := range links.Manifests {
		if isAttestation(entry) {
			s.note(errAttestation)
			continue
		}
		if !mayBeSignature(entry) {
			continue
		}
		if err := s.countRead(); err != nil {
			s.note(err)
			return false
		}
		m, err := s.from.Manifest(ctx, entry.Digest)
		if err != nil {
			s.noteUnread(err)
		} else if s.amongLayers(ctx, m) {
			return true
		}
	}
	return false
}

func isAttestation(entry oci.Descriptor) bool {
	predicate := entry.Annotations[predicateAnnotation]
	return predicate != "" && predicate != signaturePredicate
}

func mayBeSignature(entry oci.Descriptor) bool {
	// Some registries and clients list the type of the config in place of that of the artifact.
	vague := entry.ArtifactType == "" || entry.ArtifactType == v1.MediaTypeEmptyJSON
	return vague || entry.ArtifactType == legacyArtifactType || strings.HasPrefix(entry.ArtifactType, bundleType)
}

func (s *search) amongLayers(ctx context.Context, m oci.Manifest) bool {
	links, err := m.Links()
	if err != nil {
		s.noteUnread(err)
		return false
	}
	for _, layer := range links.Layers {
		read := readerOf(layer)
		if read == nil {
			continue
		}
		if layer.Size > maxSignatureSize {
			s.note(errTooLarge)
			continue
		}
		if err := s.countRead(); err != nil {
			s.note(err)
			return false
		}
		content, err := s.from.Blob(ctx, layer)
		if err != nil {
			s.noteUnread(err)
			continue
		}

		found, err := read(layer, content, s.subject)
		if err == nil {
			err = s.accept(found)
		}
		if err == nil {
			return true
		}
		s.note(err)
	}
	return false
}

// reader makes a candidate of a layer, unless that does not claim to be a signature of subject.
type reader func(layer oci.Descriptor, content []byte, subject oci.Digest) (candidate, error)

// readerOf returns nil for a layer that is no signature.
func readerOf(layer oci.Descriptor) reader {
	switch {
	case layer.MediaType == legacyLayerType:
		return readLegacy
	case strings.HasPrefix(layer.MediaType, bundleType):
		return readBundle
	}
	return nil
}

func errOtherDigest(named string) error {
	return fmt.Errorf("a signature is for another image, %.150s", named)
}
