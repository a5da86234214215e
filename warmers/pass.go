package warmers

import (
	"context"
	"sync"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

// pass gives each of some images its attempt. Checking never waits for
// downloading, so every verdict shows at once.
func (l *list) pass(ctx context.Context, indexes []int) {
	keyring := l.keyring(ctx)
	checker := l.newChecker(keyring)
	var attempts background.Group
	l.eachAttempt(ctx, indexes, keyring, func(a *attempt) {
		found := a.check(checker)
		a.showVerdict(found)
		attempts.Go(func() {
			a.guard(func() { a.finish(found) })
			if ctx.Err() != nil {
				l.warmer.budget.retire(wholePin(a.Key, a.declared.Reference))
			}
		})
	})
	attempts.Wait()
}

func (l *list) eachAttempt(ctx context.Context, indexes []int, keyring upstream.Keyring, do func(*attempt)) {
	images := make([]imagelist.Image, len(indexes))
	for n, i := range indexes {
		images[n] = l.Images[i]
	}
	elsewhere := sync.OnceValue(func() []shared.ListPins { return l.pinsElsewhere(ctx) })
	preflight.EachByHost(images, func(n int, ref oci.Reference) {
		if ctx.Err() == nil {
			a := &attempt{
				list: l, named: keyring, elsewhere: elsewhere, ctx: retry.Patiently(ctx),
				index: indexes[n], declared: images[n], ref: ref, turns: l.turnsOf(ref.Repo.Host),
			}
			a.guard(func() { do(a) })
		}
	})
}

func (l *list) newChecker(keyring upstream.Keyring) *Checker {
	return l.warmer.NewChecker(l.options(), keyring)
}

// options ask of a discovered image only the platforms that it has: nobody has said that it needs the rest.
func (l *list) options() preflight.Options {
	return preflight.Options{Platforms: l.platforms, AnyPlatform: l.Discovered}
}
