package signatures

import (
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/verify"

	"github.com/larder/larder/registry/oci"
)

// In cosign's newer format, a signature is a Sigstore bundle with an in-toto statement. So is an attestation,
// and only the statement's predicate tells them apart.
const (
	bundleType          = "application/vnd.dev.sigstore.bundle"
	signaturePredicate  = "https://sigstore.dev/cosign/sign/v1"
	predicateAnnotation = "dev.sigstore.bundle.predicateType"
)

var errAttestation = errors.New("an attestation does not count as a signature")

func readBundle(_ oci.Descriptor, content []byte, subject oci.Digest) (candidate, error) {
	var b bundle.Bundle
	if err := b.UnmarshalJSON(content); err != nil {
		return candidate{}, errMalformed(err)
	}
	envelope, err := b.Envelope()
	if err != nil {
		return candidate{}, errMalformed(err)
	}
	statement, err := envelope.Statement()
	if err != nil {
		return candidate{}, errMalformed(err)
	}
	if statement.GetPredicateType() != signaturePredicate {
		return candidate{}, errAttestation
	}

	algorithm := string(subject.Algorithm())
	sum, _ := hex.DecodeString(subject.Encoded()) // The digest is well-formed.
	signed := func() verify.ArtifactPolicyOption { return verify.WithArtifactDigest(algorithm, sum) }
	var named string
	for _, about := range statement.GetSubject() {
		named = algorithm + ":" + about.GetDigest()[algorithm]
		if named == string(subject) {
			return candidate{bundle: b.Bundle, signed: signed}, nil
		}
	}
	return candidate{}, errOtherDigest(named)
}

func errMalformed(cause error) error { return fmt.Errorf("a signature is malformed: %.300w", cause) }
