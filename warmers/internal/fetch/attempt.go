// Package fetch makes one attempt at one image: it brings the image into the cache and pins it.
// When the upstream's version cannot be had, it keeps the best one that is held.
package fetch

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/internal/setting"
	"github.com/larder/larder/registry/access"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/internal/checks"
	"github.com/larder/larder/warmers/internal/pinning"
	"github.com/larder/larder/warmers/preflight"
)

func privateNotFetched() string {
	return "it is private, and without " + setting.Name("--client-credentials") +
		" no node could pull it from the mirror, so it was not fetched"
}

// Uploader makes sure that the object store has stored content.
type Uploader interface {
	Upload(ctx context.Context, repo oci.Repo, d oci.Digest, role storage.Role) error
}

// Fetcher holds the dependencies of all attempts.
type Fetcher struct {
	Mirror    *mirror.Mirror
	Upstreams *upstream.Set
	Checks    checks.Service
	Pins      *pinning.Pins
	// Grants is nil unless nodes can pull private images.
	Grants *access.Grants
	// Uploader is used only while the object store is up.
	Uploader Uploader
}

// Job is an image, and how it is wanted.
type Job struct {
	Declared imagelist.Image
	// Ref is empty if the reference is malformed.
	Ref       oci.Reference
	Options   preflight.Options
	Referrers bool
	Keyring   upstream.Keyring

	Pins *pinning.Image
	// Expires is when the image's pins expire, or zero.
	Expires time.Time
	// PinsElsewhere gives the pins that other replicas and the object store have for the image's list.
	PinsElsewhere func() []shared.ListPins
	Progress      *Progress
}

// Progress is how far a download has come, in bytes.
type Progress struct{ Size, Fetched atomic.Int64 }

// Result is the end of an attempt.
type Result struct {
	// Found has the upstream's digest and any failure.
	Found preflight.Image
	// Held is set if some version is complete and pinned.
	Held bool
	// Detail says why an image with no failure is not held.
	Detail string
	// Missing are the parts that there was no room for.
	Missing []preflight.Part
}

// Attempt is one attempt at a job. Its methods are called one after another.
type Attempt struct {
	fetcher *Fetcher
	job     Job
	ctx     context.Context
	// logins are those that the image needs, or nil for a public one.
	logins upstream.Logins
}

// NewAttempt returns an attempt that changes no pin once ctx has ended.
func (f *Fetcher) NewAttempt(ctx context.Context, job Job) *Attempt {
	return &Attempt{fetcher: f, job: job, ctx: retry.Patiently(ctx)}
}

// Check asks the upstream. A checker shares its answers between images, so ctx must last as long as any of them waits.
func (a *Attempt) Check(ctx context.Context, checker *checks.Checker) preflight.Image {
	found, logins := checker.Check(retry.Patiently(ctx), a.job.Declared, a.job.Ref)
	a.logins = logins
	if grants := a.fetcher.Grants; logins != nil && grants != nil && len(found.Manifests) > 0 {
		// Nodes that have the same credentials can then pull in an outage.
		repo := a.job.Ref.Repo
		grants.Accept(a.ctx, repo, logins[repo.Host])
		grants.NotePrivate(repo, true)
	}
	return found
}

// Finish fetches the image that a check has found. After a failure it keeps what is held.
func (a *Attempt) Finish(found preflight.Image) Result {
	if found.Failure == nil && a.logins != nil && a.fetcher.Grants == nil {
		return a.end(Result{Found: found, Detail: privateNotFetched()})
	}
	if found.Failure == nil {
		found = a.fetch(found)
	}
	result := Result{Found: found, Held: found.Failure == nil || a.keepAfterFailure(found)}
	if !result.Held && found.Failure.Verdict == preflight.NoSpace {
		result.Missing = a.fetcher.Pins.Space().Missing(found.Parts())
	}
	return a.end(result)
}

func (a *Attempt) end(result Result) Result {
	failure := result.Found.Failure
	// What has arrived stays pinned only while the rest may still come.
	if failure == nil || !failure.Verdict.Inconclusive() {
		a.job.Pins.UnpinArriving(a.ctx)
	}
	switch {
	case !result.Held:
		a.job.Pins.Retire(a.ctx)
	case failure == nil || errors.Is(failure, upstream.ErrOffline):
		// After other failures the tag may be gone upstream, and must then go with its pin.
		a.job.Pins.RecordTag()
	}
	return result
}

// view is the mirror as a node that pulls this image sees it.
func (a *Attempt) view() mirror.View { return a.fetcher.Mirror.As(a.logins) }

// nodeLogins lists the ways in which a node may pull the image.
func (a *Attempt) nodeLogins() []upstream.Logins {
	return a.fetcher.Checks.NodeLogins(a.job.Keyring, a.job.Ref.Repo)
}

// logIn chooses the logins under which nodes can pull a public or a private image, and reports whether there are any.
func (a *Attempt) logIn(private bool) bool {
	candidates := a.nodeLogins()
	i := slices.IndexFunc(candidates, func(logins upstream.Logins) bool {
		return private == (logins != nil) && a.nodesMayRead(logins)
	})
	if i >= 0 {
		a.logins = candidates[i]
	}
	return i >= 0
}

// nodesMayRead reports whether a node with these logins would be let in now.
func (a *Attempt) nodesMayRead(logins upstream.Logins) bool {
	if logins == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(a.ctx, mirror.AnswerWithin)
	defer cancel()
	ref := a.job.Ref
	return a.fetcher.Grants.Authorize(ctx, access.Subject{Ref: ref}, logins[ref.Repo.Host]) == nil
}
