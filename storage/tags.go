package storage

import (
	"maps"

	"github.com/larder/larder/registry/oci"
)

// TagName is a tag of one repository.
type TagName struct {
	Repo oci.Repo `json:"repo"`
	Tag  string   `json:"tag"`
	// Private sets what credentials have seen apart from what anyone may.
	Private bool `json:"private,omitempty"`
}

// Tag is what is known of a tag. Either digest may be empty.
type Tag struct {
	Latest oci.Digest // what the upstream last said
	Whole  oci.Digest // for a pinned tag, the last digest whose image was complete here
}

// Tag returns the record of a tag.
func (s *Store) Tag(name TagName) Tag {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Tag{Latest: s.tags[name], Whole: s.pins.completeDigest(name)}
}

// Tags returns every tag with the digest that it would fall back to.
func (s *Store) Tags() map[TagName]oci.Digest {
	s.mu.Lock()
	defer s.mu.Unlock()
	tags := maps.Collect(scan(s, s.tags))
	for _, pin := range scan(s, s.pins.byName) {
		for _, tag := range pin.Tags {
			tags[tag.TagName] = s.pins.completeDigest(tag.TagName)
		}
	}
	return tags
}

// SetTag records what the upstream says of a tag. An empty digest forgets it.
func (s *Store) SetTag(name TagName, d oci.Digest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setTag(name, d)
}

func (s *Store) setTag(name TagName, d oci.Digest) {
	if s.tags[name] == d {
		return
	}
	s.tags[name] = d
	if d == "" {
		delete(s.tags, name)
	}
	s.unsaved.tags[name] = true
	s.saveSoon()
}

// dropDanglingTags keeps the records from outgrowing the content.
func (s *Store) dropDanglingTags() {
	for name, d := range scan(s, s.tags) {
		if s.entries[d] == nil {
			s.setTag(name, "")
		}
	}
}
