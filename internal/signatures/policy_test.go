package signatures

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/internal/signtest"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers/preflight"
)

// bench checks images of up.test against one rule.
type bench struct {
	*rig.Rig
	t      *testing.T
	policy Policy
}

func newBench(t *testing.T, quirks registrytest.Quirks, rule Rule) *bench {
	b := &bench{Rig: rig.New(t, rig.Options{Upstream: registrytest.Options{Quirks: quirks}}), t: t}
	rule.Repositories = []string{rig.Host + "/app"}
	require.NoError(t, rule.Validate())
	require.NoError(t, b.policy.Add(rule))
	return b
}

func (b *bench) check(repo string, d oci.Digest) *preflight.Failure {
	checker := preflight.NewChecker(upstream.Direct{Set: b.Upstreams}, preflight.Options{Verifier: &b.policy})
	return checker.Check(b.t.Context(), oci.Reference{Repo: rig.Repo(repo), Digest: d}).Failure
}

// signedAs checks a new image with the layers that sign gives for its digest.
func (b *bench) signedAs(sign func(oci.Digest) []signtest.Layer) *preflight.Failure {
	image := b.Up.AddImage("app", "", 100)
	if layers := sign(image.Digest); len(layers) > 0 {
		signtest.Attach(b.t, b.Up, "app", image.Manifest, layers...)
	}
	return b.check("app", image.Digest)
}

func requireInvalid(t *testing.T, failure *preflight.Failure, cause string) {
	t.Helper()
	require.NotNil(t, failure, cause)
	require.Equal(t, preflight.SignatureInvalid, failure.Verdict, failure.Detail)
	require.Contains(t, failure.Detail, cause)
}

// format signs a digest in one of cosign's formats.
type format func(signtest.Signer, oci.Digest) signtest.Layer

var formats = map[string]format{
	"legacy": signtest.Signer.Legacy,
	"bundle": func(s signtest.Signer, d oci.Digest) signtest.Layer { return s.Bundle(d, signtest.Signature) },
}

func (f format) by(signers ...signtest.Signer) func(oci.Digest) []signtest.Layer {
	return func(d oci.Digest) (layers []signtest.Layer) {
		for _, s := range signers {
			layers = append(layers, f(s, d))
		}
		return layers
	}
}

func TestOnlyATrustedKeysSignatureOverThatDigestCounts(t *testing.T) {
	retired, trusted, stranger := signtest.New(t), signtest.New(t), signtest.New(t)
	keys := "\ufeff" + strings.ReplaceAll(retired.PublicKey()+"\n"+trusted.PublicKey(), "\n", "\r\n")
	for name, sign := range formats {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, registrytest.Quirks{}, Rule{KeyFile: rig.File(t, keys)})
			require.Nil(t, b.signedAs(sign.by(trusted)))
			require.Nil(t, b.signedAs(sign.by(stranger, trusted)))
			require.Nil(t, b.check("other", b.Up.AddImage("other", "", 100).Digest), "no rule covers it")

			requireInvalid(t, b.signedAs(sign.by()), "it has no signature")
			requireInvalid(t, b.signedAs(sign.by(stranger)), "made with another key")

			other := oci.DigestOf([]byte("another image"))
			copied := func(oci.Digest) []signtest.Layer { return sign.by(trusted)(other) }
			requireInvalid(t, b.signedAs(copied), "is for another image, "+string(other))
		})
	}
}

func TestCopiedSignatureDoesNotCountOnceItsPayloadIsMended(t *testing.T) {
	trusted := signtest.New(t)
	b := newBench(t, registrytest.Quirks{}, Rule{Key: trusted.PublicKey()})
	other := oci.DigestOf([]byte("another image"))
	requireInvalid(t, b.signedAs(func(d oci.Digest) []signtest.Layer {
		layer := trusted.Legacy(other)
		layer.Content = bytes.Replace(layer.Content, []byte(other), []byte(d), 1)
		return []signtest.Layer{layer}
	}), "has been altered")
}

func TestAttestationAndRubbishAreNoSignatures(t *testing.T) {
	trusted := signtest.New(t)
	b := newBench(t, registrytest.Quirks{}, Rule{Key: trusted.PublicKey()})
	requireInvalid(t, b.signedAs(func(d oci.Digest) []signtest.Layer {
		return []signtest.Layer{trusted.Bundle(d, signtest.Provenance)}
	}), "an attestation does not count")

	for _, sign := range formats {
		for _, rubbish := range []string{"text", "{}", "null", `{"critical": {"type": "other"}}`} {
			requireInvalid(t, b.signedAs(func(d oci.Digest) []signtest.Layer {
				layer := sign(trusted, d)
				layer.Content = []byte(rubbish)
				return []signtest.Layer{layer}
			}), "malformed")
		}
	}
}

func TestBundleIsFoundWithoutTheReferrersAPI(t *testing.T) {
	trusted := signtest.New(t)
	b := newBench(t, registrytest.Quirks{NoReferrers: true}, Rule{Key: trusted.PublicKey()})
	image := b.Up.AddImage("app", "", 100)
	attached := signtest.Attach(t, b.Up, "app", image.Manifest, trusted.Bundle(image.Digest, signtest.Signature))
	requireInvalid(t, b.check("app", image.Digest), "it has no signature")

	entry := fmt.Appendf(nil, `{"mediaType": %q, "digest": %q, "size": %d}`,
		attached.MediaType, attached.Digest, len(attached.Body))
	index, err := oci.NewIndex([]json.RawMessage{entry})
	require.NoError(t, err)
	b.Up.PutManifest("app", oci.FallbackTag(image.Digest), index)
	require.Nil(t, b.check("app", image.Digest))
}

func TestSignatureThatCannotBeReadIsInconclusive(t *testing.T) {
	trusted := signtest.New(t)
	b := newBench(t, registrytest.Quirks{}, Rule{Key: trusted.PublicKey()})
	b.Up.Inject(registrytest.Fault{Match: registrytest.Match{Path: ".sig"}, Status: http.StatusBadGateway})
	require.Equal(t, preflight.Unreachable, b.signedAs(formats["legacy"].by(trusted)).Verdict)
	require.Nil(t, b.signedAs(formats["bundle"].by(trusted)))
}

func TestSignatureThatTheRegistryDeniesFailsWithThatCause(t *testing.T) {
	trusted := signtest.New(t)
	b := newBench(t, registrytest.Quirks{}, Rule{Key: trusted.PublicKey()})
	b.Up.Inject(registrytest.Fault{Match: registrytest.Match{Path: ".sig"}, Status: http.StatusForbidden})
	requireInvalid(t, b.signedAs(formats["legacy"].by(trusted)), "no signature could be read")
}

func TestManyReferrersDoNotHideASignatureOfTheOlderFormat(t *testing.T) {
	trusted, stranger := signtest.New(t), signtest.New(t)
	b := newBench(t, registrytest.Quirks{}, Rule{Key: trusted.PublicKey()})
	image := b.Up.AddImage("app", "", 100)
	others := slices.Repeat(formats["bundle"].by(stranger)(image.Digest), 2*maxReads)
	signtest.Attach(t, b.Up, "app", image.Manifest, others...)
	signtest.Attach(t, b.Up, "app", image.Manifest, formats["legacy"].by(trusted)(image.Digest)...)
	require.Nil(t, b.check("app", image.Digest))
}

func TestReadsOfOneImageAreBounded(t *testing.T) {
	trusted := signtest.New(t)
	b := newBench(t, registrytest.Quirks{}, Rule{Key: trusted.PublicKey()})
	failure := b.signedAs(func(d oci.Digest) []signtest.Layer {
		return slices.Repeat(formats["legacy"].by(signtest.New(t))(d), 3*maxReads)
	})
	require.NotNil(t, failure)
	require.Less(t, b.Up.Count(registrytest.Match{Path: "/blobs/"}), maxReads+10)
}

func TestFaultyRuleNamesItsFault(t *testing.T) {
	key := signtest.New(t).PublicKey()
	const issuer = "https://issuer.test"
	for cause, rule := range map[string]Rule{
		"give either a key":           {},
		"or an identity":              {Key: key, Identity: "me"},
		"must be PEM":                 {Key: "MFkwEwYHKoZIzj0CAQ"},
		"each key must be PEM":        {Key: key + key[:60]},
		"it is a private key":         {Key: strings.ReplaceAll(key, "PUBLIC", "ENCRYPTED SIGSTORE PRIVATE")},
		"it is not a public key":      {Key: strings.Replace(key, "MFk", "AAA", 1)},
		"no such file":                {KeyFile: "absent.pub"},
		"needs an issuer":             {Identity: "me"},
		"identity-regex: error":       {IdentityRegex: "(", Issuer: issuer, TrustedRootFile: "root.json"},
		"not a Sigstore trusted root": {Identity: "me", Issuer: issuer, TrustedRootFile: rig.File(t, key)},
	} {
		rule.Repositories = []string{"*"}
		err := rule.Validate()
		if err == nil {
			err = new(Policy).Add(rule)
		}
		require.ErrorContains(t, err, cause)
	}
}
