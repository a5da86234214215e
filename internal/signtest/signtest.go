// Package signtest attaches signatures to the images of a test upstream, as cosign does.
package signtest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"testing"

	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

// The predicates of a signature and of an attestation.
const (
	Signature  = "https://sigstore.dev/cosign/sign/v1"
	Provenance = "https://slsa.dev/provenance/v1"
)

// BundleType is the media type of a signature of the newer format.
const BundleType = "application/vnd.dev.sigstore.bundle.v0.3+json"

// Signer signs with one key.
type Signer struct {
	T   testing.TB
	Key crypto.Signer
	// Material, if set, gives a bundle's verificationMaterial for a signature, as JSON.
	Material func(signature []byte) string
	// Annotations, if set, gives more of them for a signature of the older format.
	Annotations func(payload, signature []byte) map[string]string
}

// New returns a signer with a key of its own.
func New(t testing.TB) Signer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	return Signer{T: t, Key: key}
}

// PublicKey is PEM.
func (s Signer) PublicKey() string {
	der, err := x509.MarshalPKIXPublicKey(s.Key.Public())
	require.NoError(s.T, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

func (s Signer) sign(message []byte) []byte {
	sum := sha256.Sum256(message)
	signature, err := s.Key.Sign(rand.Reader, sum[:], crypto.SHA256)
	require.NoError(s.T, err)
	return signature
}

// Layer is a signature as it is attached.
type Layer struct {
	MediaType   string
	Content     []byte
	Annotations map[string]string
}

// Base64 spells bytes as JSON has them.
var Base64 = base64.StdEncoding.EncodeToString

// Legacy signs a digest in cosign's older format.
func (s Signer) Legacy(d oci.Digest) Layer {
	payload := fmt.Appendf(nil, `{"critical": {"identity": {"docker-reference": "elsewhere.test/app"},
		"image": {"docker-manifest-digest": %q}, "type": "cosign container image signature"}, "optional": null}`, d)
	signature := s.sign(payload)
	annotations := map[string]string{"dev.cosignproject.cosign/signature": Base64(signature)}
	if s.Annotations != nil {
		maps.Copy(annotations, s.Annotations(payload, signature))
	}
	return Layer{MediaType: "application/vnd.dev.cosign.simplesigning.v1+json", Content: payload, Annotations: annotations}
}

// Bundle signs a statement about a digest, in cosign's newer format.
func (s Signer) Bundle(d oci.Digest, predicate string) Layer {
	const payloadType = "application/vnd.in-toto+json"
	statement := fmt.Appendf(nil, `{"_type": "https://in-toto.io/Statement/v1",
		"subject": [{"digest": {"sha256": %q}}], "predicateType": %q, "predicate": {}}`, d.Encoded(), predicate)
	signature := s.sign(fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(payloadType), payloadType, len(statement), statement))
	material := `{"publicKey": {"hint": "some key"}}`
	if s.Material != nil {
		material = s.Material(signature)
	}
	content := fmt.Appendf(nil, `{"mediaType": %q, "verificationMaterial": %s,
		"dsseEnvelope": {"payloadType": %q, "payload": %q, "signatures": [{"sig": %q}]}}`,
		BundleType, material, payloadType, Base64(statement), Base64(signature))
	return Layer{MediaType: BundleType, Content: content}
}

// Attach puts layers where cosign would for an image: those of the older format under its tag,
// and a bundle as a referrer. It returns the manifest that holds them.
func Attach(t testing.TB, up *registrytest.Upstream, repo string, image oci.Manifest, layers ...Layer) oci.Manifest {
	empty := up.PutBlob(repo, registrytest.BlobOf([]byte("{}")))
	manifest := v1.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: oci.MediaTypeManifest,
		Config:    oci.Descriptor{MediaType: v1.MediaTypeEmptyJSON, Digest: empty.Digest, Size: empty.Size},
	}
	for _, layer := range layers {
		blob := up.PutBlob(repo, registrytest.BlobOf(layer.Content))
		manifest.Layers = append(manifest.Layers,
			oci.Descriptor{MediaType: layer.MediaType, Digest: blob.Digest, Size: blob.Size, Annotations: layer.Annotations})
	}

	tag := oci.FallbackTag(image.Digest) + ".sig"
	if layers[0].MediaType == BundleType {
		tag = ""
		manifest.ArtifactType = BundleType
		manifest.Subject = &oci.Descriptor{MediaType: image.MediaType, Digest: image.Digest, Size: int64(len(image.Body))}
	}
	body, err := json.Marshal(manifest)
	require.NoError(t, err)
	return up.PutManifest(repo, tag, oci.Manifest{MediaType: oci.MediaTypeManifest, Body: body})
}
