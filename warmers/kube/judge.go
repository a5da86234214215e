package kube

import (
	"context"
	"errors"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/preflight"
)

const (
	maxChecks    = 64
	checkTimeout = 30 * time.Second
	// A failure is remembered only for a moment, since the image is often being pushed.
	validFor   = 5 * time.Minute
	failureFor = 2 * time.Second
	// signedTagFor is short, since the tag may move to an image that is not signed.
	signedTagFor = 10 * time.Second
	// lateRefusalFor lets the next apply have a refusal that its own request could not wait for.
	lateRefusalFor = time.Minute
)

// imageChecker is what the webhook needs of a [warmers.Warmer].
type imageChecker interface {
	Holds(ctx context.Context, ref oci.Reference, options preflight.Options, keyring upstream.Keyring) bool
	NeedsSignature(repo oci.Repo) bool
	IsDelayed(ref oci.Reference) bool
	NewChecker(options preflight.Options, keyring upstream.Keyring) *warmers.Checker
	NewDryChecker(options preflight.Options, keyring upstream.Keyring) *warmers.Checker
}

// finding is what the webhook knows of an image.
type finding struct {
	preflight.Result
	// fatal is set if no node that may run the pod could pull it.
	fatal bool
	// unseen is set if not even its top manifest was found, so that the platform does not matter.
	unseen bool
	// unchecked is set if Larder lacks what it would take to tell. The detail then says what.
	unchecked bool
	// forbidden is set if the mirror's own policy refuses it, whether or not a node could pull it.
	forbidden bool
	until     time.Time
}

// given takes back a denial if the workload's service account may have secrets that Larder could not learn of.
func (f finding) given(w *workload, accountErr error) finding {
	if f.Verdict == preflight.Denied && !f.forbidden && apierrors.IsForbidden(accountErr) {
		f.unchecked = true
		f.Detail = "it needs a login, and " + unreadableAccount(w)
	}
	return f
}

// judge checks images for the webhook, and remembers the answers.
type judge struct {
	controller *Controller
	known      *lru.Cache[imageOf, finding]
	turns      chan struct{}
}

func newJudge(c *Controller) *judge {
	known := bounded.NewLRU[imageOf, finding](10_000)
	return &judge{controller: c, known: known, turns: make(chan struct{}, 4*maxChecks)}
}

// find gives up when ctx ends, but the check goes on, so that the next apply has its answer.
func (j *judge) find(ctx context.Context, g group, m mention, dryRun bool) finding {
	if m.Invalid != "" {
		result := preflight.Result{Verdict: preflight.InvalidReference, Detail: m.Invalid}
		return finding{Result: result, fatal: true, unseen: true}
	}
	image := imageOf{g, m.Reference}
	last, _ := j.known.Get(image)
	if time.Now().Before(last.until) && j.knownFault(image).Verdict == "" {
		return last
	}

	inconclusive := finding{
		Result: preflight.Result{Verdict: preflight.Unreachable, Detail: "it could not be checked in time"},
	}
	select {
	case j.turns <- struct{}{}:
	case <-ctx.Done():
		return inconclusive
	}
	done := make(chan finding, 1)
	background.Go(func() {
		defer func() { <-j.turns }()
		done <- j.check(image, m, dryRun)
	})
	select {
	case f := <-done:
		return f
	case <-ctx.Done():
		return inconclusive
	}
}

// knownFault returns what discovery has found wrong with an image, if anything.
func (j *judge) knownFault(image imageOf) preflight.Result {
	return (*j.controller.broken.Load())[image]
}

// check takes each platform by itself, since one that only some nodes need must not stop the others.
func (j *judge) check(image imageOf, m mention, dryRun bool) finding {
	began := time.Now()
	ctx, cancel := context.WithTimeout(j.controller.ctx, checkTimeout)
	defer cancel()
	ref, _ := oci.ParseReference(m.Reference) // It is well-formed.
	keyring, err := j.controller.Keyring(ctx, image.namespace, image.secretNames())
	secretErr, _ := errors.AsType[*k8s.SecretError](err)
	newChecker := j.controller.checks.NewChecker
	if dryRun && !j.controller.checks.IsDelayed(ref) { // Only the mirror knows which digest a delayed tag serves.
		newChecker = j.controller.checks.NewDryChecker
	}
	f := finding{Result: preflight.Result{Verdict: preflight.OK}, fatal: true, until: time.Now().Add(validFor)}
	needsSignature := j.controller.checks.NeedsSignature(ref.Repo)
	if needsSignature && ref.Digest == "" {
		f.until = time.Now().Add(signedTagFor)
	}
	for name := range strings.SplitSeq(image.platforms, ",") {
		var options preflight.Options
		options.Platforms, _ = oci.ParsePlatforms([]string{name}) // It was made from one.
		var result preflight.Result
		// That an image is cached says nothing of its signature.
		excused := !needsSignature && j.controller.checks.Holds(ctx, ref, options, keyring)
		if excused {
			result = j.knownFault(image)
			if result.Verdict != "" {
				result.Detail += "; Larder has a cached copy"
			}
		} else {
			found, _ := newChecker(options, keyring).Check(ctx, m.Image, ref)
			result = preflight.ResultOf(m.Image, found)
			if needsSignature && result.Verdict == preflight.NotMirrored {
				result.Detail = "its signature cannot be verified, since " + result.Detail
				return finding{Result: result, forbidden: true}
			}
			if isForbidden(found) {
				return j.forbid(image, result, time.Since(began))
			}
			// With "all", any one platform's fault shows, and only a missing top manifest is every node's.
			f.unseen = len(found.Manifests) == 0
			excused = name == "all" && !f.unseen
			// Some registries hide a private image behind 404.
			mayBePrivate := result.Verdict == preflight.ManifestUnknown || result.Verdict == preflight.Denied
			if secretErr != nil && f.unseen && mayBePrivate {
				result.Verdict = preflight.Denied
				result.Detail = "it is private or does not exist, and " + secretErr.Error()
				f.unchecked = secretErr.Forbidden()
			}
		}
		f.fatal = f.fatal && !excused && result.Verdict.Broken() && result.Verdict != preflight.Denied
		if result.Verdict != "" && result.Verdict != preflight.OK && !f.Verdict.Broken() {
			f.Result = result
			f.until = time.Now().Add(failureFor)
		}
	}
	j.known.Add(image, f)
	return f
}

// forbid remembers a refusal only if it was slow to come, since a signature is often pushed a moment later.
func (j *judge) forbid(image imageOf, result preflight.Result, took time.Duration) finding {
	f := finding{Result: result, forbidden: true, until: time.Now().Add(lateRefusalFor)}
	if took > answerWithin/2 {
		j.known.Add(image, f)
	}
	return f
}

func isForbidden(found preflight.Image) bool {
	failure := found.Failure
	return failure != nil && (failure.Verdict == preflight.SignatureInvalid || errors.Is(failure, upstream.ErrRule))
}
