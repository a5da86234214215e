package signatures

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"

	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	protorekor "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	"github.com/sigstore/sigstore-go/pkg/verify"

	"github.com/larder/larder/registry/oci"
)

// In cosign's older format, a layer is the signed payload, and its annotations have the signature and the proofs.
// sigstore-go reads only bundles, so these are made into one.
const (
	legacyLayerType   = "application/vnd.dev.cosign.simplesigning.v1+json"
	legacyPayloadType = "cosign container image signature"
	// legacyBundleType is the last version that takes a signed entry timestamp in place of an inclusion proof.
	legacyBundleType = bundleType + "+json;version=0.1"

	signatureAnnotation   = "dev.cosignproject.cosign/signature"
	certificateAnnotation = "dev.sigstore.cosign/certificate"
	logEntryAnnotation    = "dev.sigstore.cosign/bundle"
	timestampAnnotation   = "dev.sigstore.cosign/rfc3161timestamp"
)

func readLegacy(layer oci.Descriptor, payload []byte, subject oci.Digest) (candidate, error) {
	var claim struct {
		Critical struct {
			Type  string
			Image struct {
				Digest string `json:"docker-manifest-digest"`
			}
		}
	}
	if json.Unmarshal(payload, &claim) != nil || claim.Critical.Type != legacyPayloadType {
		return candidate{}, errMalformed(errors.New("its payload is not cosign's"))
	}
	if named := claim.Critical.Image.Digest; named != string(subject) {
		return candidate{}, errOtherDigest(named)
	}

	signature, signatureErr := base64.StdEncoding.DecodeString(layer.Annotations[signatureAnnotation])
	material, materialErr := materialOf(layer.Annotations)
	if err := cmp.Or(signatureErr, materialErr); err != nil {
		return candidate{}, errMalformed(err)
	}
	sum := sha256.Sum256(payload)
	message := &protocommon.MessageSignature{
		MessageDigest: &protocommon.HashOutput{Algorithm: protocommon.HashAlgorithm_SHA2_256, Digest: sum[:]},
		Signature:     signature,
	}
	b := &protobundle.Bundle{
		MediaType:            legacyBundleType,
		VerificationMaterial: material,
		Content:              &protobundle.Bundle_MessageSignature{MessageSignature: message},
	}
	signed := func() verify.ArtifactPolicyOption { return verify.WithArtifact(bytes.NewReader(payload)) }
	return candidate{bundle: b, signed: signed}, nil
}

func materialOf(annotations map[string]string) (*protobundle.VerificationMaterial, error) {
	material := keyMaterial()
	if block, _ := pem.Decode([]byte(annotations[certificateAnnotation])); block != nil {
		// The rest of the chain must come from the trusted root.
		chain := &protocommon.X509CertificateChain{Certificates: []*protocommon.X509Certificate{{RawBytes: block.Bytes}}}
		material.Content = &protobundle.VerificationMaterial_X509CertificateChain{X509CertificateChain: chain}
	}

	if annotation := annotations[logEntryAnnotation]; annotation != "" {
		entry, err := logEntryOf(annotation)
		if err != nil {
			return nil, err
		}
		material.TlogEntries = []*protorekor.TransparencyLogEntry{entry}
	}

	if annotation := annotations[timestampAnnotation]; annotation != "" {
		var stamp struct{ SignedRFC3161Timestamp []byte }
		if err := json.Unmarshal([]byte(annotation), &stamp); err != nil {
			return nil, err
		}
		material.TimestampVerificationData = &protobundle.TimestampVerificationData{
			Rfc3161Timestamps: []*protocommon.RFC3161SignedTimestamp{{SignedTimestamp: stamp.SignedRFC3161Timestamp}},
		}
	}
	return material, nil
}

func logEntryOf(annotation string) (*protorekor.TransparencyLogEntry, error) {
	var promise struct {
		SignedEntryTimestamp []byte
		Payload              struct {
			Body                     []byte
			IntegratedTime, LogIndex int64
			LogID                    string
		}
	}
	if err := json.Unmarshal([]byte(annotation), &promise); err != nil {
		return nil, err
	}
	var body struct{ Kind, APIVersion string }
	bodyErr := json.Unmarshal(promise.Payload.Body, &body)
	logID, idErr := hex.DecodeString(promise.Payload.LogID)
	return &protorekor.TransparencyLogEntry{
		LogIndex:          promise.Payload.LogIndex,
		LogId:             &protocommon.LogId{KeyId: logID},
		KindVersion:       &protorekor.KindVersion{Kind: body.Kind, Version: body.APIVersion},
		IntegratedTime:    promise.Payload.IntegratedTime,
		InclusionPromise:  &protorekor.InclusionPromise{SignedEntryTimestamp: promise.SignedEntryTimestamp},
		CanonicalizedBody: promise.Payload.Body,
	}, cmp.Or(bodyErr, idErr)
}
