package storage

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/larder/larder/registry/oci"
)

// Pin keeps content from eviction. It may name content that has not arrived yet.
type Pin struct {
	// Root is the top manifest of the image, if the pin keeps one whole.
	Root    oci.Digest   `json:"root,omitempty"`
	Digests []oci.Digest `json:"digests"`
	// Tags gives the tags that stay answerable, each with a digest that is held whole.
	Tags []PinnedTag `json:"tags,omitempty"`
	// Private is set if the content is held for clients with credentials.
	Private bool `json:"private,omitempty"`
	// Budgeted is set if the pin counts against the budget of discovered images.
	Budgeted bool `json:"budgeted,omitempty"`
	// Since orders pins of the same tag: the latest decides.
	Since time.Time `json:"since,omitzero"`
	// Until, if set, is when the pin lapses. Such a pin also yields earlier,
	// when nothing else can make room.
	Until time.Time `json:"until,omitzero"`
}

// PinnedTag is a tag and the digest under it that a pin keeps whole.
type PinnedTag struct {
	TagName
	Digest oci.Digest `json:"digest"`
}

type pinCount struct{ firm, lapsing int }

type pinTable struct {
	byName  map[string]Pin
	counts  map[oci.Digest]pinCount
	byTag   map[TagName][]string
	lapsing []string // see lapsingOrder; nil when it is out of date
}

func newPinTable() pinTable {
	return pinTable{byName: map[string]Pin{}, counts: map[oci.Digest]pinCount{}, byTag: map[TagName][]string{}}
}

// whole returns the digest that the latest pin of tag keeps, or "". A pin that
// is lapsing counts only if there is no other.
func (t *pinTable) whole(tag TagName) (d oci.Digest) {
	var best Pin
	for _, name := range t.byTag[tag] {
		pin := t.byName[name]
		firm, bestFirm := pin.Until.IsZero(), best.Until.IsZero()
		if d == "" || firm && !bestFirm || firm == bestFirm && !pin.Since.Before(best.Since) {
			best, d = pin, pin.Tags[slices.IndexFunc(pin.Tags, func(t PinnedTag) bool { return t.TagName == tag })].Digest
		}
	}
	return d
}

// lapsingOrder lists the pins that lapse, soonest first.
func (t *pinTable) lapsingOrder() []string {
	if t.lapsing == nil {
		t.lapsing = []string{}
		for name, pin := range t.byName {
			if !pin.Until.IsZero() {
				t.lapsing = append(t.lapsing, name)
			}
		}
		slices.SortFunc(t.lapsing, func(a, b string) int { return t.byName[a].Until.Compare(t.byName[b].Until) })
	}
	return t.lapsing
}

// SetPin creates or replaces the pin of that name.
func (s *Store) SetPin(name string, pin Pin) {
	pin.Digests = slices.Compact(slices.Sorted(slices.Values(pin.Digests)))
	s.mu.Lock()
	defer s.mu.Unlock()
	if reflect.DeepEqual(s.pins.byName[name], pin) {
		return
	}
	s.unpin(name)
	s.addPin(name, pin)
	s.unsaved.pins[name] = true
	s.saveSoon()
}

// Pin returns the pin of that name, or the zero Pin. The caller must not change its lists.
func (s *Store) Pin(name string) Pin {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pins.byName[name]
}

// PinNames lists the pins whose names start with prefix.
func (s *Store) PinNames(prefix string) (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.pins.byName {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	return names
}

// Pinned reports whether any pin names d.
func (s *Store) Pinned(d oci.Digest) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pins.counts[d] != pinCount{}
}

// SetUploaded records whether the object store has d. While the object store is up, uploaded content
// can be evicted although it is pinned. The mark is forgotten at a restart.
func (s *Store) SetUploaded(d oci.Digest, uploaded bool) {
	s.mu.Lock()
	defer s.mu.Unlock()

	e := s.entries[d]
	if e == nil || e.uploaded == uploaded {
		return
	}
	s.delist(e)
	e.uploaded = uploaded
	s.enlist(e)
}

// SetBacked is the former name of SetUploaded.
//
// Deprecated: Use [Store.SetUploaded].
func (s *Store) SetBacked(d oci.Digest, backed bool) { s.SetUploaded(d, backed) }

// SetObjectStoreUp records whether the object store can be read, which a new Store assumes.
// While it cannot, pins protect uploaded content like any other.
func (s *Store) SetObjectStoreUp(up bool) {
	s.mu.Lock()
	defer s.mu.Unlock()

	down := !up
	if s.objectStoreDown == down {
		return
	}

	var affected []*entry
	for d := range s.pins.counts {
		e := s.entries[d]
		if e != nil && e.uploaded {
			s.delist(e)
			affected = append(affected, e)
		}
	}

	s.objectStoreDown = down
	slices.SortFunc(affected, byLastUse)
	for _, e := range affected {
		s.enlist(e)
	}
}

// inObjectStore reports whether e could be read from the object store now, so that no pin needs it on disk.
func (s *Store) inObjectStore(e *entry) bool { return e.uploaded && !s.objectStoreDown }

// Unpin removes the pin of that name, if there is one.
func (s *Store) Unpin(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unpin(name)
}

func (s *Store) addPin(name string, pin Pin) {
	s.pins.byName[name] = pin
	s.countPin(pin, +1)
	for _, tag := range pin.Tags {
		s.pins.byTag[tag.TagName] = append(s.pins.byTag[tag.TagName], name)
	}
}

func (s *Store) unpin(name string) {
	pin, ok := s.pins.byName[name]
	if !ok {
		return
	}
	delete(s.pins.byName, name)
	s.countPin(pin, -1)
	for _, tag := range pin.Tags {
		others := slices.DeleteFunc(s.pins.byTag[tag.TagName], func(n string) bool { return n == name })
		if s.pins.byTag[tag.TagName] = others; len(others) == 0 {
			delete(s.pins.byTag, tag.TagName)
		}
	}
	s.unsaved.pins[name] = true
	s.saveSoon()
}

func (s *Store) countPin(pin Pin, delta int) {
	if !pin.Until.IsZero() {
		s.pins.lapsing = nil
	}
	for _, d := range pin.Digests {
		e := s.entries[d]
		if e != nil {
			s.delist(e)
		}
		count := s.pins.counts[d]
		if pin.Until.IsZero() {
			count.firm += delta
		} else {
			count.lapsing += delta
		}
		if s.pins.counts[d] = count; count == (pinCount{}) {
			delete(s.pins.counts, d)
		}
		if e != nil {
			s.enlist(e)
		}
	}
}

// yieldPins gives up the pins nearest to lapsing until what they alone kept
// frees enough room. If they cannot free that much, it gives up none.
func (s *Store) yieldPins(need room) (freed []*entry, enough bool) {
	names := s.pins.lapsingOrder()
	released := map[oci.Digest]int{}
	for i, name := range names {
		for _, d := range s.pins.byName[name].Digests {
			released[d]++
			if e := s.entries[d]; !need.freed() && e != nil && e.readers == 0 && !s.inObjectStore(e) && s.pins.counts[d] == (pinCount{lapsing: released[d]}) {
				freed = append(freed, e)
				need = need.without(e)
			}
		}
		if need.freed() {
			for _, name := range names[:i+1] {
				s.unpin(name)
			}
			s.pins.lapsing = names[i+1:]
			s.usage.Yields++
			return freed, true
		}
	}
	return nil, false
}

func (s *Store) dropLapsedPins(now time.Time) {
	for name, pin := range s.pins.byName {
		if !pin.Until.IsZero() && now.After(pin.Until) {
			s.unpin(name)
		}
	}
}
