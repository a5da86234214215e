package signatures

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/internal/signtest"
	"github.com/larder/larder/registry/registrytest"
)

func TestKeylessSignatureNeedsTheIdentityTheIssuerAndTheRoot(t *testing.T) {
	const me = "release@example.com"
	sigstore, otherSigstore := signtest.NewSigstore(t), signtest.NewSigstore(t)
	for name, test := range map[string]struct {
		sign    format
		witness signtest.Witness
	}{
		"legacy in a log":         {formats["legacy"], signtest.TransparencyLog},
		"legacy with a timestamp": {formats["legacy"], signtest.TimestampAuthority},
		"bundle with a timestamp": {formats["bundle"], signtest.TimestampAuthority},
	} {
		t.Run(name, func(t *testing.T) {
			rootFile := rig.File(t, sigstore.TrustedRoot(test.witness))
			rule := Rule{IdentityRegex: `release@example\.(com|org)`, Issuer: signtest.Issuer, TrustedRootFile: rootFile}
			b := newBench(t, registrytest.Quirks{}, rule)
			mine := test.sign.by(sigstore.SignerFor(me, test.witness))
			require.Nil(t, b.signedAs(mine))

			longer := sigstore.SignerFor("not-"+me+".test", test.witness)
			requireInvalid(t, b.signedAs(test.sign.by(longer)), "no matching CertificateIdentity")
			requireInvalid(t, b.signedAs(test.sign.by(otherSigstore.SignerFor(me, test.witness))), "is not valid")
			requireInvalid(t, b.signedAs(test.sign.by(signtest.New(t))), "made with a key")

			rule = Rule{Identity: me, Issuer: "https://other.test", TrustedRootFile: rootFile}
			requireInvalid(t, newBench(t, registrytest.Quirks{}, rule).signedAs(mine), "expected issuer")
		})
	}
}

func TestKeylessSignatureMustBeInTheLogThatTheRootNames(t *testing.T) {
	const me = "release@example.com"
	sigstore := signtest.NewSigstore(t)
	rootFile := rig.File(t, sigstore.TrustedRoot(signtest.TransparencyLog))
	b := newBench(t, registrytest.Quirks{}, Rule{Identity: me, Issuer: signtest.Issuer, TrustedRootFile: rootFile})
	for _, sign := range formats {
		requireInvalid(t, b.signedAs(sign.by(sigstore.SignerFor(me, signtest.TimestampAuthority))), "log inclusion")
	}
}
