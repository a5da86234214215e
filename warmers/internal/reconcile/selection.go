package reconcile

import (
	"crypto/rand"
	"fmt"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/pinning"
	"github.com/larder/larder/warmers/internal/replica"
	"github.com/larder/larder/warmers/preflight"
)

// selection is the images that one list names.
type selection struct {
	record   lists.Record
	hash     string
	interval time.Duration
	settings settings
	// members are in the order of the record's images.
	members []*member
	// waiting counts the members that wait for an attempt.
	waiting int
	// published is closed once the object store has the pins that the list had when no member was waiting any more.
	published <-chan struct{}
	// changed is closed and replaced when no member is waiting any more, and when the list is edited or deleted.
	changed  chan struct{}
	selected time.Time
}

// member is an image as part of one list.
type member struct {
	list  *selection
	image *image
	// awaited is the number of the image's outcome that the list waits for, or 0.
	awaited int64
}

// Apply takes in a new version of a list, or its tombstone. Only the images
// that it adds, or that have failed, get an attempt.
func (r *Reconciler) Apply(list lists.Record) {
	if !list.Exists() {
		r.deselect(list.Key)
		return
	}
	r.selectImages(list, editID(list))
}

// editID is equal on the replicas that get the same edit. Only the API's lists have the same time on all.
func editID(list lists.Record) string {
	if list.Source == lists.FromAPI {
		return fmt.Sprint(list.Name, " ", list.Edited.UnixNano())
	}
	return list.Hash()
}

func (r *Reconciler) selectImages(list lists.Record, requestID string) {
	hash := list.HashWithMatches()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes++
	s := r.selections[list.Key]
	if s == nil {
		s = &selection{changed: make(chan struct{})}
		r.selections[list.Key] = s
	}
	edited := !s.record.Edited.Equal(list.Edited) || s.hash != hash
	s.record = list
	s.hash = hash
	s.interval = list.Interval()
	if edited {
		r.reselect(s, requestID)
	} else if len(list.Patterns) > 0 {
		s.announce() // A pattern may have had its attempt.
	}
}

// reselect makes a selection's members those of its record. The caller holds r.mu.
func (r *Reconciler) reselect(s *selection, requestID string) {
	s.settings = settingsOf(s.record, r.platformsOf(s.record))
	s.selected = time.Now()
	old := map[string]*member{}
	for _, m := range s.members {
		old[m.image.key.Reference] = m
	}

	s.members = make([]*member, 0, len(s.record.AllImages()))
	for _, declared := range s.record.AllImages() {
		s.members = append(s.members, r.memberFor(s, declared, old[declared.Reference], requestID))
	}
	for _, declared := range s.record.AllImages() {
		delete(old, declared.Reference)
	}
	for _, m := range old {
		r.leave(m)
		m.image.pins.RemoveList(s.record.Key)
	}
	if len(old) > 0 {
		r.wakeThoseWithoutRoom()
	}
	r.settleIfDone(s)
}

// memberFor keeps or makes the member for a declared image. earlier is the list's member
// with that reference, or nil. The caller holds r.mu.
func (r *Reconciler) memberFor(s *selection, declared imagelist.Image, earlier *member, requestID string) *member {
	list := s.record.Key
	key := replica.ImageKey{Reference: declared.Reference, Settings: s.settings.id}
	img := r.image(key)
	if img == nil {
		img = r.addImage(key, declared, s.settings)
	}

	m := img.members[list]
	switch {
	case m == nil:
		m = &member{list: s, image: img}
		img.members[list] = m
		r.movePins(list, earlier, img)
		r.checkForNewMember(m, requestID)
	case !m.isWaiting() && !img.isWarm() && !s.settings.discovered:
		// Whoever edits a list has often just mended its broken images too.
		r.checkFor(m, requestID)
	}

	// The list may want the image checked more often than it has been.
	if due := img.outcome.checked.Add(s.interval); img.isWarm() && due.Before(img.due) {
		r.schedule(img, due)
	}
	return m
}

func (r *Reconciler) movePins(list lists.Key, earlier *member, to *image) {
	if earlier == nil {
		to.pins.AddList(list)
		return
	}
	r.verdicts.carryOver(earlier.image.key, to.key)
	r.leave(earlier)
	earlier.image.pins.MoveList(list, to.pins)
}

// checkForNewMember lets a recent check serve, so that many lists with one image cost one check.
func (r *Reconciler) checkForNewMember(m *member, requestID string) {
	img := m.image
	recent := func(t time.Time) bool { return time.Since(t) < r.config.TagTTL }
	switch {
	case img.isRequested() && (requestID == "" || recent(img.request.time)):
		r.await(m)
	case !img.isRequested() && img.outcome.status.Verdict == preflight.OK && img.isWarm() && recent(img.outcome.checked):
		// The last outcome answers this request too, when a follower passes it on.
		img.request.id = requestID
	default:
		r.checkFor(m, requestID)
	}
}

// checkFor requests a check that the member's list waits for. The caller holds r.mu.
func (r *Reconciler) checkFor(m *member, requestID string) {
	r.requestCheck(m.image, requestID, m.list.record.Key)
	// A follower may have passed on the same request, and had its answer already.
	if m.image.isRequested() {
		r.await(m)
	}
}

// await has a member wait for the answer to its image's last request. The caller holds r.mu.
func (r *Reconciler) await(m *member) {
	if !m.isWaiting() {
		m.list.waiting++
	}
	m.awaited = m.image.request.outcome
	// The image must not wait behind all those of a longer list.
	if a := m.image.attempt; a != nil && len(m.list.record.AllImages()) < len(a.list.AllImages()) {
		r.restart(m.image)
	}
}

func (m *member) isWaiting() bool { return m.awaited != 0 }

func (m *member) stopWaiting() {
	if m.isWaiting() {
		m.awaited = 0
		m.list.waiting--
	}
}

// leave takes a member from its image. The caller holds r.mu, and sees to the pins.
func (r *Reconciler) leave(m *member) {
	m.stopWaiting()
	delete(m.image.members, m.list.record.Key)
	if len(m.image.members) == 0 {
		r.dropImage(m.image)
	}
}

// settleIfDone publishes a list's pins once no member is waiting. The caller holds r.mu.
func (r *Reconciler) settleIfDone(s *selection) {
	if s.waiting == 0 {
		s.published = r.config.Publisher.Now(s.record.Key)
	}
	s.announce()
}

func (s *selection) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

func (r *Reconciler) deselect(list lists.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.selections[list]
	if s == nil {
		return
	}
	r.changes++
	delete(r.selections, list)
	for _, m := range s.members {
		r.leave(m)
		m.image.pins.RemoveList(list)
	}
	// Other lists also go by accident, as when a file is renamed, so their images get the grace period.
	if list.Source == lists.FromAPI {
		r.config.Pins.UnpinList(list)
	}
	r.config.Publisher.Now(list)
	r.wakeThoseWithoutRoom()
	s.announce()
}

// Refresh has every image of a list checked again. The list is warming until then.
// requestID is the same on all replicas, so that one check serves them all.
func (r *Reconciler) Refresh(list lists.Key, requestID string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.selections[list]
	if s == nil {
		return lists.NotFound(list.Name)
	}
	r.changes++
	for _, m := range s.members {
		r.checkFor(m, requestID)
	}
	return nil
}

// NewRequestID names a request for [Reconciler.Refresh].
func NewRequestID() string { return rand.Text() }

// Adopt pins imported versions of a list's images, by reference. They take the place of any that are held.
func (r *Reconciler) Adopt(list lists.Key, versions map[string]pinning.Version) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.selections[list]
	if s == nil {
		return lists.NotFound(list.Name)
	}
	r.changes++
	for _, m := range s.members {
		if version, imported := versions[m.image.key.Reference]; imported {
			// This comes first, so that an attempt under way cannot pin an older version afterwards.
			r.restart(m.image)
			r.checkFor(m, "")
			m.image.pins.PinComplete(r.ctx, version)
		}
	}
	return nil
}

func (r *Reconciler) platformsOf(list lists.Record) []oci.Platform {
	if len(list.Platforms) == 0 {
		return r.defaultPlatforms()
	}
	platforms, _ := oci.ParsePlatforms(list.Platforms) // They were validated before they were stored.
	return platforms
}
