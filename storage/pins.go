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
	// Root is the top manifest of the image, if the pin keeps a complete one.
	Root    oci.Digest   `json:"root,omitempty"`
	Digests []oci.Digest `json:"digests"`
	// Tags gives the tags that stay answerable, each with the digest of a complete image.
	Tags []PinnedTag `json:"tags,omitempty"`
	// Private is set if the content is held for clients with credentials.
	Private bool `json:"private,omitempty"`
	// LacksEntries is set if some entries of the image's index could not be fetched, so that not every client can pull it.
	LacksEntries bool `json:"lacksEntries,omitempty"`
	// Budgeted is set if the pin counts against the budget of discovered images.
	Budgeted bool `json:"budgeted,omitempty"`
	// Since orders pins of the same tag: the latest decides.
	Since time.Time `json:"since,omitzero"`
	// Until, if set, is when the pin expires. Such a pin is also evicted earlier,
	// when nothing else can make room.
	Until time.Time `json:"until,omitzero"`
}

// PinnedTag is a tag and the digest of the complete image that a pin keeps for it.
type PinnedTag struct {
	TagName
	Digest oci.Digest `json:"digest"`
}

type pinCount struct{ permanent, expiring int }

type pinTable struct {
	byName   map[string]Pin
	counts   map[oci.Digest]pinCount
	byTag    map[TagName][]string
	expiring []string // see expiryOrder; nil when it is out of date
}

func newPinTable() pinTable {
	return pinTable{byName: map[string]Pin{}, counts: map[oci.Digest]pinCount{}, byTag: map[TagName][]string{}}
}

// completeDigest returns the digest that the latest pin of tag keeps, or "".
// An expiring pin counts only if there is no other.
func (t *pinTable) completeDigest(tag TagName) (d oci.Digest) {
	var best Pin
	for _, name := range t.byTag[tag] {
		pin := t.byName[name]
		if d == "" || pin.overrules(best) {
			best = pin
			i := slices.IndexFunc(pin.Tags, func(t PinnedTag) bool { return t.TagName == tag })
			d = pin.Tags[i].Digest
		}
	}
	return d
}

func (p Pin) expires() bool { return !p.Until.IsZero() }

// overrules reports whether p, rather than other, decides the digest of a tag that both pin.
func (p Pin) overrules(other Pin) bool {
	if p.expires() != other.expires() {
		return other.expires()
	}
	return !p.Since.Before(other.Since)
}

// expiryOrder lists the pins that expire, soonest first.
func (t *pinTable) expiryOrder() []string {
	if t.expiring == nil {
		t.expiring = []string{}
		for name, pin := range t.byName {
			if pin.expires() {
				t.expiring = append(t.expiring, name)
			}
		}
		slices.SortFunc(t.expiring, func(a, b string) int { return t.byName[a].Until.Compare(t.byName[b].Until) })
	}
	return t.expiring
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
		s.pins.byTag[tag.TagName] = others
		if len(others) == 0 {
			delete(s.pins.byTag, tag.TagName)
		}
	}
	s.unsaved.pins[name] = true
	s.saveSoon()
}

func (s *Store) countPin(pin Pin, delta int) {
	if pin.expires() {
		s.pins.expiring = nil
	}
	for _, d := range pin.Digests {
		e := s.entries[d]
		if e != nil {
			s.delist(e)
		}
		count := s.pins.counts[d]
		if pin.Until.IsZero() {
			count.permanent += delta
		} else {
			count.expiring += delta
		}
		s.pins.counts[d] = count
		if count == (pinCount{}) {
			delete(s.pins.counts, d)
		}
		if e != nil {
			s.enlist(e)
		}
	}
}

// evictPins removes the pins that expire soonest, until what they alone kept
// frees enough room. If they cannot free that much, it removes none.
func (s *Store) evictPins(need room) (freed []*entry, enough bool) {
	names := s.pins.expiryOrder()
	released := map[oci.Digest]int{}
	for i, name := range names {
		for _, d := range s.pins.byName[name].Digests {
			released[d]++
			e := s.entries[d]
			lastPin := s.pins.counts[d] == pinCount{expiring: released[d]}
			// What the object store has is among the unpinned content, and has been counted there.
			evictable := e != nil && e.readers == 0 && !s.inObjectStore(e)
			if lastPin && evictable && !need.freed() {
				freed = append(freed, e)
				need = need.without(e)
			}
		}
		if need.freed() {
			for _, name := range names[:i+1] {
				s.unpin(name)
			}
			s.pins.expiring = names[i+1:]
			s.usage.Yields++
			return freed, true
		}
	}
	return nil, false
}

func (s *Store) dropExpiredPins(now time.Time) {
	for name, pin := range s.pins.byName {
		if pin.expires() && now.After(pin.Until) {
			s.unpin(name)
		}
	}
}
