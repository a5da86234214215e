//go:build e2e

package e2e

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/internal/signtest"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/preflight"
)

// cosignKey signs with the real cosign, in one of its formats, and asks no Sigstore service.
type cosignKey struct {
	t               *testing.T
	private, public string
	newFormat       bool
}

var cosignFormats = map[string]bool{"older format": false, "newer format": true}

func cosign(args ...string) []string {
	return withEnv([]string{"COSIGN_PASSWORD="}, append([]string{"cosign"}, args...)...)
}

func newCosignKey(t *testing.T, newFormat bool) cosignKey {
	prefix := filepath.Join(t.TempDir(), "cosign")
	run(t, cosign("generate-key-pair", "--output-key-prefix", prefix)...)
	return cosignKey{t: t, private: prefix + ".key", public: prefix + ".pub", newFormat: newFormat}
}

// attach runs cosign sign or cosign attest.
func (k cosignKey) attach(i image, args ...string) {
	run(k.t, cosign(append(args, "--key", k.private, "--yes", "--use-signing-config=false",
		fmt.Sprint("--new-bundle-format=", k.newFormat), "--registry-username", user, "--registry-password", password,
		i.repo+"@"+i.digest(k.t))...)...)
}

func (k cosignKey) sign(i image) { k.attach(i, "sign", "--tlog-upload=false") }

func (k cosignKey) verify(reference string) (string, error) {
	return try(k.t, cosign("verify", "--key", k.public, "--insecure-ignore-tlog", "--allow-http-registry",
		fmt.Sprint("--new-bundle-format=", k.newFormat), reference)...)
}

// copySignatures attaches to one image all that is attached to another. The origin has no referrers API.
func (k cosignKey) copySignatures(from, to image) {
	tagOf := func(i image) string {
		tag := i.repo + ":" + oci.FallbackTag(oci.Digest(i.digest(k.t)))
		if !k.newFormat {
			tag += ".sig"
		}
		return tag
	}
	login := crane.WithAuth(&authn.Basic{Username: user, Password: password})
	require.NoError(k.t, crane.Copy(tagOf(from), tagOf(to), login))
}

func TestCosignVerifiesThroughTheMirrorWithTheUpstreamOff(t *testing.T) {
	for name, newFormat := range cosignFormats {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := startOrigin(t, "one.test")
			key := newCosignKey(t, newFormat)
			listed, pulled := o.push(t, "public/listed", "v1"), o.push(t, "public/pulled", "v1")
			key.sign(listed)
			key.sign(pulled)
			larder := rig.Serve(t, rig.ServeCommand(t.TempDir(), "--upstream", o.host, "--tag-ttl=0s", "--platform=all"))
			throughMirror := func(i image) string {
				return hostOf(larder.URL) + "/" + oci.PathPrefix(o.host) + strings.TrimPrefix(i.name, o.host)
			}
			run(t, "larder", "warm", "--server", larder.Admin.URL, "--referrers", "base", listed.name)
			out, err := key.verify(throughMirror(pulled))
			require.NoError(t, err, out)

			o.stop()
			for _, i := range []image{listed, pulled} {
				out, err := key.verify(throughMirror(i))
				require.NoError(t, err, out)
				out, err = newCosignKey(t, newFormat).verify(throughMirror(i))
				require.Error(t, err, out)
			}
		})
	}
}

// checkAgainst gives the result of larder check for each image, by its tag.
func checkAgainst(t *testing.T, o *origin, policy string, images ...image) map[string]preflight.Result {
	command := []string{"larder", "check", "-o", "json", "--upstream", o.host, "--config", rig.File(t, policy)}
	for _, i := range images {
		command = append(command, i.name)
	}
	out, _ := try(t, append(command, "--platform", thisPlatform)...) // The verdicts say more than its status.
	var report preflight.Report
	require.NoError(t, json.Unmarshal([]byte(out), &report), out)
	results := map[string]preflight.Result{}
	for _, result := range report.Images {
		results[result.Reference[strings.LastIndexByte(result.Reference, ':')+1:]] = result
	}
	return results
}

func TestOnlyAnImageThatCosignSignedWithTheKeyPasses(t *testing.T) {
	for name, newFormat := range cosignFormats {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := startOrigin(t, "one.test")
			key := newCosignKey(t, newFormat)
			var all []image
			push := func(tag string) image {
				all = append(all, o.push(t, "public/app", tag))
				return all[len(all)-1]
			}
			signed := push("signed")
			key.sign(signed)
			push("unsigned")
			newCosignKey(t, newFormat).sign(push("stranger"))
			key.copySignatures(signed, push("copied"))
			predicate := rig.File(t, "{}")
			key.attach(push("attested"), "attest", "--tlog-upload=false", "--type", "custom", "--predicate", predicate)

			policy := fmt.Sprintf(`signatures: [{repositories: ["*"], key-file: %q}]`, key.public)
			results := checkAgainst(t, o, policy, all...)
			require.Equal(t, preflight.OK, results["signed"].Verdict, results["signed"].Detail)
			for tag, cause := range map[string]string{
				"unsigned": "it has no signature",
				"stranger": "made with another key",
				"copied":   "is for another image, " + signed.digest(t),
				"attested": "it has no signature|an attestation does not count",
			} {
				require.Equal(t, preflight.SignatureInvalid, results[tag].Verdict, tag)
				require.Regexp(t, cause, results[tag].Detail)
			}
		})
	}
}

// The certificate and the log are stand-ins. cosign makes the signature, its log entry and its annotations.
func TestCosignsSignatureWithACertificateAndALogEntryPasses(t *testing.T) {
	t.Parallel()
	const identity = "release@example.com"
	sigstore := signtest.NewSigstore(t)
	rekor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A short one fails the test below.
		entry := sigstore.Promise(body)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_, _ = fmt.Fprintf(w, `{"uuid": {"body": %q, "integratedTime": %d, "logID": %q, "logIndex": %d,
			"verification": {"signedEntryTimestamp": %q}}}`, entry.Payload.Body, entry.Payload.IntegratedTime,
			entry.Payload.LogID, entry.Payload.LogIndex, signtest.Base64(entry.SignedEntryTimestamp))
	}))
	t.Cleanup(rekor.Close)

	certificate, private, err := sigstore.GenerateLeafCert(identity, signtest.Issuer)
	require.NoError(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	pemFile := func(kind string, der []byte) string {
		return rig.File(t, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	prefix := filepath.Join(t.TempDir(), "imported")
	run(t, cosign("import-key-pair", "--key", pemFile("PRIVATE KEY", der), "--output-key-prefix", prefix)...)

	o := startOrigin(t, "one.test")
	signed := o.push(t, "public/app", "signed")
	key := cosignKey{t: t, private: prefix + ".key"}
	key.attach(signed, "sign", "--certificate", pemFile("CERTIFICATE", certificate.Raw), "--rekor-url", rekor.URL)

	rootFile := rig.File(t, sigstore.TrustedRoot(signtest.TransparencyLog))
	for who, verdict := range map[string]preflight.Verdict{identity: preflight.OK, "a@b.test": preflight.SignatureInvalid} {
		const policy = `signatures: [{repositories: ["*"], identity: %q, issuer: %q, trusted-root-file: %q}]`
		result := checkAgainst(t, o, fmt.Sprintf(policy, who, signtest.Issuer, rootFile), signed)["signed"]
		require.Equal(t, verdict, result.Verdict, result.Detail)
	}
}
