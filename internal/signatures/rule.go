package signatures

import (
	"cmp"
	"crypto"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/verify"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"

	"github.com/larder/larder/internal/patterns"
	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/internal/yamldoc"
)

// Rule is an entry of signatures in the configuration file. It has public keys, or else a keyless identity.
type Rule struct {
	Repositories []string `yaml:"repositories"`

	// Key has one or more public keys as PEM. KeyFile names a file with the same.
	Key     string `yaml:"key"`
	KeyFile string `yaml:"key-file"`

	// Identity is the certificate's subject. IdentityRegex, in its place, must match all of that.
	Identity        string `yaml:"identity"`
	IdentityRegex   string `yaml:"identity-regex"`
	Issuer          string `yaml:"issuer"`
	TrustedRootFile string `yaml:"trusted-root-file"`
}

func fieldError(key string, err error) error { return &yamldoc.FieldError{Key: key, Err: err} }

func (r Rule) isKeyless() bool {
	return cmp.Or(r.Identity, r.IdentityRegex, r.Issuer, r.TrustedRootFile) != ""
}

// Validate checks the rule without reading any file.
func (r Rule) Validate() error {
	if _, err := patterns.ParseRepos(r.Repositories); err != nil {
		return err
	}
	hasKey := r.Key != "" || r.KeyFile != ""
	switch {
	case hasKey == r.isKeyless():
		return errors.New("give either a key or key-file, or an identity with its issuer and trusted-root-file")
	case r.Key != "" && r.KeyFile != "":
		return errors.New("give key or key-file, not both; each can hold several keys")
	case r.Key != "":
		_, err := r.keySigners()
		return err
	case hasKey:
		return nil
	case (r.Identity == "") == (r.IdentityRegex == ""):
		return errors.New("give identity or identity-regex, one of them")
	case r.Issuer == "" || r.TrustedRootFile == "":
		return errors.New("an identity needs an issuer and a trusted-root-file")
	}
	if _, err := regexp.Compile(r.IdentityRegex); err != nil {
		return fieldError("identity-regex", err)
	}
	return nil
}

// String says who must have signed.
func (r Rule) String() string {
	switch {
	case r.KeyFile != "":
		return "a key in " + r.KeyFile
	case r.Key != "":
		return "a key in the configuration"
	}
	return cmp.Or(r.Identity, r.IdentityRegex) + " of " + r.Issuer
}

// signer is one party whose signature is enough.
type signer struct {
	verifier *verify.Verifier
	policy   verify.PolicyOption
}

func (r Rule) signers() ([]signer, error) {
	if r.isKeyless() {
		return r.keylessSigner()
	}
	return r.keySigners()
}

func (r Rule) keySigners() (signers []signer, err error) {
	key, content := "key", []byte(r.Key)
	if r.KeyFile != "" {
		key = "key-file"
		content, err = text.ReadFile(r.KeyFile)
		if err != nil {
			return nil, fieldError(key, err)
		}
	}

	// pem.Decode passes over a damaged block in silence.
	stated := strings.Count(string(content), "-----BEGIN")
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		s, err := keySigner(block)
		if err != nil {
			return nil, fieldError(key, err)
		}
		signers = append(signers, s)
	}
	if len(signers) == 0 || len(signers) != stated {
		return nil, fieldError(key, errors.New(`each key must be PEM, as in cosign.pub: `+
			`the line "-----BEGIN PUBLIC KEY-----", `+
			`the key, and the line "-----END PUBLIC KEY-----"`))
	}
	return signers, nil
}

func keySigner(block *pem.Block) (signer, error) {
	if strings.Contains(block.Type, "PRIVATE") {
		return signer{}, errors.New("it is a private key; give the public one, such as cosign.pub")
	}
	public, err := cryptoutils.UnmarshalPEMToPublicKey(pem.EncodeToMemory(block))
	if err != nil {
		return signer{}, fmt.Errorf("it is not a public key: %w", err)
	}
	// cosign hashes with SHA-256 whatever the key.
	checker, err := signature.LoadVerifier(public, crypto.SHA256)
	if err != nil {
		return signer{}, err
	}
	material := root.NewTrustedPublicKeyMaterial(func(string) (root.TimeConstrainedVerifier, error) {
		return root.NewExpiringKey(checker, time.Time{}, time.Time{}), nil
	})
	verifier, err := verify.NewVerifier(material, verify.WithNoObserverTimestamps())
	return signer{verifier: verifier, policy: verify.WithKey()}, err
}

// keylessSigner wants a proof from each kind of log that the trusted root names, and a trusted time of signing.
func (r Rule) keylessSigner() ([]signer, error) {
	trusted, err := readTrustedRoot(r.TrustedRootFile)
	if err != nil {
		return nil, fieldError("trusted-root-file", err)
	}
	options := []verify.VerifierOption{verify.WithObserverTimestamps(1)}
	if len(trusted.RekorLogs()) > 0 {
		options = append(options, verify.WithTransparencyLog(1))
	}
	if len(trusted.CTLogs()) > 0 {
		options = append(options, verify.WithSignedCertificateTimestamps(1))
	}
	verifier, err := verify.NewVerifier(trusted, options...)
	if err != nil {
		return nil, err
	}

	var wholeSubject string
	if r.IdentityRegex != "" {
		wholeSubject = "^(?:" + r.IdentityRegex + ")$"
	}
	identity, err := verify.NewShortCertificateIdentity(r.Issuer, "", r.Identity, wholeSubject)
	return []signer{{verifier: verifier, policy: verify.WithCertificateIdentity(identity)}}, err
}

func readTrustedRoot(path string) (*root.TrustedRoot, error) {
	content, err := text.ReadFile(path)
	if err != nil {
		return nil, err
	}
	trusted, err := root.NewTrustedRootFromJSON(content)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s is not a Sigstore trusted root: %w", path, err)
	case len(trusted.FulcioCertificateAuthorities()) == 0:
		return nil, fmt.Errorf("%s names no certificate authority", path)
	case len(trusted.RekorLogs())+len(trusted.TimestampingAuthorities()) == 0:
		return nil, fmt.Errorf("%s names no transparency log and no timestamp authority", path)
	}
	return trusted, nil
}
