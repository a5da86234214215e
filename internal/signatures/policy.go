// Package signatures verifies the signatures that cosign attaches to images, in both of its formats.
// It contacts only the image's registry: all that a proof needs must be attached to the signature.
package signatures

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/verify"

	"github.com/larder/larder/internal/patterns"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/preflight"
)

// maxCauses bounds the faults that a verdict's detail names.
const maxCauses = 3

// Policy says who must have signed the images of some repositories. Its zero value covers none.
type Policy struct{ requirements []requirement }

// requirement is a rule with its files read.
type requirement struct {
	rule    Rule
	repos   patterns.Repos
	signers []signer
}

// Add reads a valid rule's files. Of the rules that match a repository, the first decides.
func (p *Policy) Add(rule Rule) error {
	repos, err := patterns.ParseRepos(rule.Repositories)
	if err != nil {
		return err
	}
	signers, err := rule.signers()
	if err != nil {
		return err
	}
	p.requirements = append(p.requirements, requirement{rule: rule, repos: repos, signers: signers})
	return nil
}

func (p *Policy) requirementOf(repo oci.Repo) (requirement, bool) {
	i := slices.IndexFunc(p.requirements, func(r requirement) bool { return r.repos.Match(repo) })
	if i < 0 {
		return requirement{}, false
	}
	return p.requirements[i], true
}

// Covers implements [preflight.Verifier].
func (p *Policy) Covers(repo oci.Repo) bool {
	_, covered := p.requirementOf(repo)
	return covered
}

// Verify implements [preflight.Verifier]. One valid signature is enough. If there is none, but some could
// not be read, the verdict is inconclusive.
func (p *Policy) Verify(ctx context.Context, from preflight.Attachments, d oci.Digest) *preflight.Failure {
	required, covered := p.requirementOf(from.Repo)
	if !covered {
		return nil
	}
	s := &search{from: from, subject: d, accept: required.check}
	if s.run(ctx) {
		return nil
	}
	if s.inconclusive != nil {
		return preflight.Explain(s.inconclusive, "its signatures could not be read", preflight.Unreachable)
	}

	cause := "it has no signature"
	if len(s.faults) > 0 {
		cause = strings.Join(s.faults[:min(len(s.faults), maxCauses)], "; ")
	}
	detail := fmt.Sprintf("%s must be signed by %s, but %s", d, required.rule, cause)
	return &preflight.Failure{Verdict: preflight.SignatureInvalid, Detail: detail}
}

// candidate is a signature that claims to be for the image.
type candidate struct {
	bundle *protobundle.Bundle
	// signed gives what it must be over. Each verification uses one up.
	signed func() verify.ArtifactPolicyOption
}

// check returns nil if one of the signers made the signature.
func (r requirement) check(c candidate) error {
	if !r.rule.isKeyless() {
		c.bundle = withKeyOnly(c.bundle)
	} else if c.bundle.GetVerificationMaterial().GetPublicKey() != nil {
		return errors.New("a signature was made with a key, not by an identity")
	}
	entity, err := bundle.NewBundle(c.bundle)
	if err != nil {
		return errMalformed(err)
	}

	for _, s := range r.signers {
		_, err = s.verifier.Verify(entity, verify.NewPolicy(c.signed(), s.policy))
		if err == nil {
			return nil
		}
	}
	if !r.rule.isKeyless() {
		return errors.New("a signature was made with another key, or has been altered")
	}
	return fmt.Errorf("a signature is not valid: %.400w", err)
}

// withKeyOnly drops the certificates and the proofs of logs, which add nothing to a key that is trusted by itself.
func withKeyOnly(b *protobundle.Bundle) *protobundle.Bundle {
	return &protobundle.Bundle{MediaType: b.GetMediaType(), Content: b.GetContent(), VerificationMaterial: keyMaterial()}
}

// keyMaterial says only that some public key verifies the signature.
func keyMaterial() *protobundle.VerificationMaterial {
	key := &protobundle.VerificationMaterial_PublicKey{PublicKey: &protocommon.PublicKeyIdentifier{}}
	return &protobundle.VerificationMaterial{Content: key}
}
