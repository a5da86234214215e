package reconcile

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/pinning"
	"github.com/larder/larder/warmers/internal/replica"
	"github.com/larder/larder/warmers/preflight"
)

// minWakeGap keeps something that breaks an image again and again from becoming a flood of requests.
const minWakeGap = time.Second

// settings are all of a list that bears on how its images are warmed. Lists with equal settings share their images.
type settings struct {
	// id is equal for equal settings, on all replicas.
	id         string
	platforms  []oci.Platform // empty for all
	discovered bool
	referrers  bool
}

func settingsOf(list lists.Record, platforms []oci.Platform) settings {
	var names []string
	for _, platform := range platforms {
		names = append(names, platform.String())
	}
	slices.Sort(names)
	secretsNamespace := ""
	if len(list.PullSecrets) > 0 {
		secretsNamespace = list.Namespace
	}
	text := fmt.Appendf(nil, "%q %t %t %q %q %q",
		slices.Compact(names), list.Discovered, list.Referrers, list.Credentials, secretsNamespace, list.PullSecrets)
	return settings{
		id:         fmt.Sprintf("%.16x", sha256.Sum256(text)),
		platforms:  platforms,
		discovered: list.Discovered,
		referrers:  list.Referrers,
	}
}

// options ask of a discovered image only the platforms that it has, since nobody has said that it needs the rest.
func (s settings) options() preflight.Options {
	return preflight.Options{Platforms: s.platforms, AnyPlatform: s.discovered}
}

// covers reports whether an image that is complete under s is also complete under other.
func (s settings) covers(other settings) bool {
	if s.discovered && !other.discovered {
		return false
	}
	if len(s.platforms) == 0 || len(other.platforms) == 0 {
		return len(s.platforms) == len(other.platforms)
	}
	return !slices.ContainsFunc(other.platforms, func(p oci.Platform) bool { return !slices.Contains(s.platforms, p) })
}

// image is one key of the queue.
type image struct {
	key      replica.ImageKey
	declared imagelist.Image // with no sources, which differ from list to list
	ref      oci.Reference   // empty if the reference is malformed
	settings settings
	pins     *pinning.Image
	created  time.Time
	members  map[lists.Key]*member

	due     time.Time
	request request
	// tagMoved is set when the tag has been seen to move under other settings. The leader's last outcome may be older.
	tagMoved bool
	// quickRetries counts the attempts since the last outcome that ended in a passing failure.
	quickRetries int
	attempt      *attempt // nil between attempts
	// verdict is the last check's, from the time when it is known until its attempt has an outcome.
	verdict preflight.Result
	outcome outcome
	// news is closed when the verdict or the outcome changes. It is nil while nobody waits.
	news chan struct{}
}

// request is the last time that a check was asked for, by an edit, a refresh or a restart.
type request struct {
	// id is equal on all replicas, so that the leader checks once for them all. It is empty
	// for a request that any outcome of the leader's will do for, as after a restart.
	id string
	// order tells whether a batch began before it.
	order int64
	time  time.Time
	// outcome is the number of the outcome that will answer it.
	outcome int64
}

// outcome is how the last finished attempt ended.
type outcome struct {
	// number counts the image's outcomes. It is 0 until there is one.
	number int64
	// verdict is what the status says of the upstream, with nothing added about what is held.
	verdict preflight.Result
	status  lists.ImageStatus
	// checked is when the upstream or the leader was asked, and ended is when the attempt ended.
	checked, ended time.Time
	// missing are the parts that there was no room for.
	missing    []preflight.Part
	loginError string
}

// addImage makes an image that no list names yet. The caller holds r.mu.
func (r *Reconciler) addImage(key replica.ImageKey, declared imagelist.Image, wanted settings) *image {
	declared.Sources = nil
	ref, _ := oci.ParseReference(declared.Reference) // declared.Invalid has any error.
	img := &image{
		key:      key,
		declared: declared,
		ref:      ref,
		settings: wanted,
		pins:     r.config.Pins.Image(declared.Reference, wanted.discovered),
		created:  time.Now(),
		members:  map[lists.Key]*member{},
	}
	if r.images[key.Reference] == nil {
		r.images[key.Reference] = map[replica.ImageKey]*image{}
	}
	r.images[key.Reference][key] = img
	return img
}

// dropImage forgets an image that no list names any more. Downloads that it began go on, since
// they belong to the mirror. The caller holds r.mu.
func (r *Reconciler) dropImage(img *image) {
	r.endAttempt(img)
	r.retries.Forget(img.key)
	r.verdicts.forget(img.key)
	delete(r.images[img.key.Reference], img.key)
	if len(r.images[img.key.Reference]) == 0 {
		delete(r.images, img.key.Reference)
	}
	img.announce()
}

// allImages needs r.mu to be held while it is used.
func (r *Reconciler) allImages() iter.Seq[*image] {
	return func(yield func(*image) bool) {
		for _, sameReference := range r.images {
			for _, img := range sameReference {
				if !yield(img) {
					return
				}
			}
		}
	}
}

// requestCheck has the image checked again. A request that is repeated does nothing. The caller holds r.mu.
func (r *Reconciler) requestCheck(img *image, id string, askedBy lists.Key) {
	if id != "" && id == img.request.id {
		return
	}
	r.requests++
	outcome := max(img.request.outcome, img.outcome.number+1)
	img.request = request{id: id, order: r.requests, time: time.Now(), outcome: outcome}

	// The verdict of an attempt that has begun is older than the request.
	begun := img.attempt != nil && img.attempt.batch != nil
	switch {
	case begun && img.isAwaitedByOtherThan(askedBy):
		// It goes on, so that one list's refreshes cannot keep another warming. The next one follows at once.
		img.request.outcome = img.outcome.number + 2
	case begun || img.attempt == nil:
		r.restart(img)
	}
}

// restart abandons any attempt at an image, and queues another. The caller holds r.mu.
func (r *Reconciler) restart(img *image) {
	r.endAttempt(img)
	img.verdict = preflight.Result{}
	img.quickRetries = 0
	r.retries.Forget(img.key)
	r.schedule(img, time.Now())
}

// isRequested reports whether the last request still waits for its outcome.
func (img *image) isRequested() bool { return img.request.outcome > img.outcome.number }

func (img *image) isAwaitedByOtherThan(list lists.Key) bool {
	for key, m := range img.members {
		if key != list && m.awaited == img.outcome.number+1 {
			return true
		}
	}
	return false
}

// wake brings an image's next attempt forward. The caller holds r.mu.
func (r *Reconciler) wake(img *image) {
	due := img.outcome.checked.Add(minWakeGap)
	if now := time.Now(); due.Before(now) {
		due = now
	}
	if due.Before(img.due) {
		r.schedule(img, due)
	}
}

func (img *image) isWarm() bool { return img.outcome.status.State == lists.Warm }

// interval is the shortest refresh of the lists that name the image.
func (img *image) interval() (shortest time.Duration) {
	for _, m := range img.members {
		if shortest == 0 || m.list.interval < shortest {
			shortest = m.list.interval
		}
	}
	return shortest
}

// shortestList is the one in whose lanes the image has the least to wait for.
func (img *image) shortestList() (shortest lists.Record) {
	for _, m := range img.members {
		if shortest.Revision == 0 || len(m.list.record.AllImages()) < len(shortest.AllImages()) {
			shortest = m.list.record
		}
	}
	return shortest
}

// awaitNews returns a channel that is closed when the verdict or the outcome next changes.
func (img *image) awaitNews() <-chan struct{} {
	if img.news == nil {
		img.news = make(chan struct{})
	}
	return img.news
}

func (img *image) announce() {
	if img.news != nil {
		close(img.news)
		img.news = nil
	}
}
