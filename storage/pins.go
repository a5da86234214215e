package storage

import (
	"cmp"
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
	expiring []expiry // soonest first
}

// expiry is a pin that expires.
type expiry struct {
	until time.Time
	name  string
}

// expiryOf drops the monotonic reading, which only some pins have. Mixed readings have no order once the clock is set.
func expiryOf(name string, pin Pin) expiry { return expiry{until: pin.Until.Round(0), name: name} }

func (e expiry) compare(other expiry) int {
	return cmp.Or(e.until.Compare(other.until), cmp.Compare(e.name, other.name))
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

func (t *pinTable) addExpiry(e expiry) {
	i, _ := slices.BinarySearchFunc(t.expiring, e, expiry.compare)
	t.expiring = slices.Insert(t.expiring, i, e)
}

func (t *pinTable) removeExpiry(e expiry) {
	i, _ := slices.BinarySearchFunc(t.expiring, e, expiry.compare)
	if i == 0 {
		t.expiring = t.expiring[1:] // The usual case, in which nothing has to move.
	} else {
		t.expiring = slices.Delete(t.expiring, i, i+1)
	}
}

// SetPin creates or replaces the pin of that name.
func (s *Store) SetPin(name string, pin Pin) {
	pin.Digests = slices.Compact(slices.Sorted(slices.Values(pin.Digests)))
	s.mu.Lock()
	defer s.mu.Unlock()
	if reflect.DeepEqual(s.pins.byName[name], pin) {
		return
	}
	s.releasePin(name) // The name stays in its table, or a scan could miss it.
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
	for name := range scan(s, s.pins.byName) {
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
	if pin.expires() {
		s.pins.addExpiry(expiryOf(name, pin))
	}
	for _, tag := range pin.Tags {
		s.pins.byTag[tag.TagName] = append(s.pins.byTag[tag.TagName], name)
	}
}

func (s *Store) unpin(name string) {
	if _, ok := s.pins.byName[name]; !ok {
		return
	}
	s.releasePin(name)
	delete(s.pins.byName, name)
	s.unsaved.pins[name] = true
	s.saveSoon()
}

// releasePin undoes addPin, except for the entry in byName.
func (s *Store) releasePin(name string) {
	pin := s.pins.byName[name]
	s.countPin(pin, -1)
	if pin.expires() {
		s.pins.removeExpiry(expiryOf(name, pin))
	}
	for _, tag := range pin.Tags {
		others := slices.DeleteFunc(s.pins.byTag[tag.TagName], func(n string) bool { return n == name })
		s.pins.byTag[tag.TagName] = others
		if len(others) == 0 {
			delete(s.pins.byTag, tag.TagName)
		}
	}
}

func (s *Store) countPin(pin Pin, delta int) {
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

// evictPins removes the pins that expire soonest, until what they alone kept makes up
// the room that is needed, and can be evicted. If they cannot free that much, it removes none.
func (s *Store) evictPins(need room) (enough bool) {
	released := map[oci.Digest]int{}
	for i, next := range s.pins.expiring {
		for _, d := range s.pins.byName[next.name].Digests {
			released[d]++
			e := s.entries[d]
			lastPin := s.pins.counts[d] == pinCount{expiring: released[d]}
			// What the object store has is among the unpinned content, and has been counted there.
			if lastPin && e != nil && e.readers == 0 && !s.inObjectStore(e) {
				need = need.minus(e.room())
			}
		}
		if need.freed() {
			for range i + 1 {
				s.unpin(s.pins.expiring[0].name)
			}
			s.usage.Yields++
			return true
		}
	}
	return false
}

func (s *Store) dropExpiredPins(now time.Time) {
	for dropped := 1; len(s.pins.expiring) > 0 && now.After(s.pins.expiring[0].until); dropped++ {
		s.unpin(s.pins.expiring[0].name)
		if dropped%batchSize == 0 {
			s.letHitsIn()
		}
	}
}
