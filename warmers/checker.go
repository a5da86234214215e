package warmers

import (
	"context"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/internal/checks"
	"github.com/larder/larder/warmers/preflight"
)

// Checker is one run over images that may need credentials.
type Checker struct{ run *checks.Checker }

// Check returns what was found, and the logins that it took, which are nil for a public image.
func (c *Checker) Check(
	ctx context.Context, declared imagelist.Image, ref oci.Reference,
) (found preflight.Image, used upstream.Logins) {
	return c.run.Check(ctx, declared, ref)
}

// Expand asks the upstream which tags a pattern stands for.
func (c *Checker) Expand(ctx context.Context, pattern imagelist.TagPattern) preflight.Expansion {
	return c.run.Expand(ctx, pattern)
}

// NewChecker returns a checker that asks the upstreams, and caches the manifests that it sees.
func (w *Warmer) NewChecker(options preflight.Options, keyring upstream.Keyring) *Checker {
	return &Checker{run: w.checks.NewChecker(options, keyring)}
}

// NewDryChecker returns a checker that caches nothing.
func (w *Warmer) NewDryChecker(options preflight.Options, keyring upstream.Keyring) *Checker {
	return &Checker{run: w.checks.NewDryChecker(options, keyring)}
}

// Holds reports whether an image would pull with its upstream off, with no login or with the keyring.
func (w *Warmer) Holds(ctx context.Context, ref oci.Reference, options preflight.Options, keyring upstream.Keyring) bool {
	return w.checks.Holds(ctx, ref, options, keyring)
}

// NeedsSignature reports whether a policy wants a repository's images to be signed.
func (w *Warmer) NeedsSignature(repo oci.Repo) bool {
	return w.Verifier != nil && w.Verifier.Covers(repo)
}

// IsDelayed reports whether a reference is a tag that the mirror has seen, and whose moves it holds back.
func (w *Warmer) IsDelayed(ref oci.Reference) bool {
	isDelayed := func(private bool) bool {
		name := storage.TagName{Repo: ref.Repo, Tag: ref.Tag, Private: private}
		return w.Moves.Delays(name) && len(w.Moves.History(name)) > 0
	}
	return ref.Digest == "" && (isDelayed(false) || isDelayed(true))
}
