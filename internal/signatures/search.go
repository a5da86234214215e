package signatures

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/preflight"
)

const (
	// maxReads bounds the manifests and blobs that are read for one image.
	maxReads = 200
	// maxSignatureSize is far above a signature's. Only an attestation is larger.
	maxSignatureSize = 1 << 20

	legacySuffix = ".sig"
	// legacyArtifactType marks a signature of the older format that is attached as a referrer.
	legacyArtifactType = "application/vnd.dev.cosign.artifact.sig.v1+json"
)

var errTooMany = fmt.Errorf("only the first %d things that are attached to it were read", maxReads)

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
	fallbackTag := oci.FallbackTag(s.subject)
	if index, err := s.from.Referrers(ctx, s.subject); s.got(err) && s.amongReferrers(ctx, index) {
		return true
	}
	if m, err := s.from.Tagged(ctx, fallbackTag+legacySuffix); s.got(err) && s.amongLayers(ctx, m) {
		return true
	}
	index, err := s.from.Tagged(ctx, fallbackTag)
	return s.got(err) && s.amongReferrers(ctx, index)
}

// got reports whether err is nil, and otherwise notes what it means.
func (s *search) got(err error) bool {
	switch kind := oci.KindOf(err); {
	case err == nil:
		return true
	case kind == oci.Corrupt || kind == oci.Unsupported:
		s.note(err)
	case !oci.Refused(err):
		s.inconclusive = err
	}
	return false
}

func (s *search) note(fault error) {
	if !slices.Contains(s.faults, fault.Error()) {
		s.faults = append(s.faults, fault.Error())
	}
}

func (s *search) mayRead() bool {
	s.reads++
	if s.reads > maxReads {
		s.note(errTooMany)
	}
	return s.reads <= maxReads
}

func (s *search) amongReferrers(ctx context.Context, index oci.Manifest) bool {
	links, err := index.Links()
	if !s.got(err) {
		return false
	}
	for _, entry := range links.Manifests {
		if !s.mayBeSignature(entry) || !s.mayRead() {
			continue
		}
		if m, err := s.from.Manifest(ctx, entry.Digest); s.got(err) && s.amongLayers(ctx, m) {
			return true
		}
	}
	return false
}

// mayBeSignature saves reading what a list of referrers says is something else. Nothing is trusted on its word.
func (s *search) mayBeSignature(entry oci.Descriptor) bool {
	if predicate := entry.Annotations[predicateAnnotation]; predicate != "" && predicate != signaturePredicate {
		s.note(errAttestation)
		return false
	}
	// Some registries and clients list the type of the config in place of that of the artifact.
	vague := entry.ArtifactType == "" || entry.ArtifactType == v1.MediaTypeEmptyJSON
	return vague || entry.ArtifactType == legacyArtifactType || strings.HasPrefix(entry.ArtifactType, bundleType)
}

func (s *search) amongLayers(ctx context.Context, m oci.Manifest) bool {
	links, err := m.Links()
	if !s.got(err) {
		return false
	}
	for _, layer := range links.Layers {
		read := readerOf(layer)
		if read == nil || layer.Size > maxSignatureSize || !s.mayRead() {
			continue
		}
		content, err := s.from.Blob(ctx, layer)
		if !s.got(err) {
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
