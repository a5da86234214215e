package signtest

import (
	"crypto"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"testing"
	"time"

	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/testing/ca"
	"github.com/sigstore/sigstore-go/pkg/tlog"
	"github.com/stretchr/testify/require"
)

// Issuer is the OIDC issuer in all certificates.
const Issuer = "https://issuer.test"

// Sigstore is a certificate authority, a transparency log and a timestamp authority, in memory.
type Sigstore struct {
	*ca.VirtualSigstore
	t testing.TB
}

// NewSigstore returns one with keys of its own.
func NewSigstore(t testing.TB) Sigstore {
	virtual, err := ca.NewVirtualSigstore()
	require.NoError(t, err)
	return Sigstore{VirtualSigstore: virtual, t: t}
}

// Witness says what vouches for the time of a signature.
type Witness int

// A trusted root names one of these beside the certificate authority.
const (
	TransparencyLog Witness = iota
	TimestampAuthority
)

// TrustedRoot is the content of a trusted-root file.
func (s Sigstore) TrustedRoot(witness Witness) string {
	var timestamps []root.TimestampingAuthority
	logs := map[string]*root.TransparencyLog{}
	if witness == TimestampAuthority {
		timestamps = s.TimestampingAuthorities()
	} else {
		logs = s.RekorLogs()
	}
	for id, log := range logs {
		log.ID, _ = hex.DecodeString(id) // The library leaves it as text.
	}
	trusted, err := root.NewTrustedRoot(root.TrustedRootMediaType01, s.FulcioCertificateAuthorities(), nil, timestamps, logs)
	require.NoError(s.t, err)
	content, err := trusted.MarshalJSON()
	require.NoError(s.t, err)
	return string(content)
}

// LogEntry is the transparency log's promise to include an entry.
type LogEntry struct {
	SignedEntryTimestamp []byte
	Payload              tlog.RekorPayload
}

// Promise has the transparency log take an entry now.
func (s Sigstore) Promise(body []byte) LogEntry {
	id, err := s.RekorLogID()
	require.NoError(s.t, err)
	entry := LogEntry{
		Payload: tlog.RekorPayload{Body: Base64(body), IntegratedTime: time.Now().Unix(), LogIndex: 1, LogID: id},
	}
	entry.SignedEntryTimestamp, err = s.RekorSignPayload(entry.Payload)
	require.NoError(s.t, err)
	return entry
}

// SignerFor returns a signer with a certificate for an identity. The log is a witness only of the older format.
func (s Sigstore) SignerFor(identity string, witness Witness) Signer {
	certificate, key, err := s.GenerateLeafCert(identity, Issuer)
	require.NoError(s.t, err)
	certificatePEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
	timestampOf := func(signature []byte) string {
		stamp, err := s.TimestampResponse(signature)
		require.NoError(s.t, err)
		return Base64(stamp)
	}

	signer := Signer{T: s.t, Key: key.(crypto.Signer)}
	signer.Material = func(signature []byte) string {
		return fmt.Sprintf(`{"certificate": {"rawBytes": %q},
			"timestampVerificationData": {"rfc3161Timestamps": [{"signedTimestamp": %q}]}}`,
			Base64(certificate.Raw), timestampOf(signature))
	}
	signer.Annotations = func(payload, signature []byte) map[string]string {
		annotations := map[string]string{"dev.sigstore.cosign/certificate": string(certificatePEM)}
		if witness == TimestampAuthority {
			stamp := `{"SignedRFC3161Timestamp": "` + timestampOf(signature) + `"}`
			annotations["dev.sigstore.cosign/rfc3161timestamp"] = stamp
			return annotations
		}
		entry, err := json.Marshal(s.Promise(fmt.Appendf(nil, `{"apiVersion": "0.0.1", "kind": "hashedrekord", "spec": {
			"data": {"hash": {"algorithm": "sha256", "value": "%x"}},
			"signature": {"content": %q, "publicKey": {"content": %q}}}}`,
			sha256.Sum256(payload), Base64(signature), Base64(certificatePEM))))
		require.NoError(s.t, err)
		annotations["dev.sigstore.cosign/bundle"] = string(entry)
		return annotations
	}
	return signer
}
