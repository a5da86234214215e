package lists

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/larder/larder/internal/patterns"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

// matchesKind is what the store keeps the listings of each list's patterns under.
const matchesKind = "patterns"

// Listing is what a pattern matched when some replica last got its repository's tags.
type Listing struct {
	Pattern imagelist.TagPattern `json:"pattern"`
	// Tags are the wanted ones, newest first. Matching counts all that fit.
	Tags     []string `json:"tags"`
	Matching int      `json:"matching"`
	// Listed is zero if no replica has got them yet.
	Listed time.Time `json:"listed,omitzero"`
}

// Match is a pattern's listing, and how this replica's attempts to renew that stand.
type Match struct {
	Listing
	// Requested counts the requests for an attempt, and Answered those that have had one.
	Requested, Answered int64
	// Tried is when the last attempt began. Failure is set if that got no tags from the upstream.
	Tried   time.Time
	Failure *preflight.Failure
}

// IsPending reports whether a request still waits for its attempt.
func (m Match) IsPending() bool { return m.Answered < m.Requested }

// AllImages returns the declared images, and then those that only patterns name. The caller must not change them.
func (r Record) AllImages() []imagelist.Image {
	if r.withMatches != nil {
		return r.withMatches
	}
	return r.Images
}

// HashWithMatches is equal on replicas that have the same declaration, and the same tags for its patterns.
func (r Record) HashWithMatches() string {
	if len(r.Patterns) == 0 {
		return r.Hash()
	}
	hash := sha256.New()
	for _, match := range r.Matches {
		_, _ = fmt.Fprintln(hash, match.Tags)
	}
	return fmt.Sprintf("%s %x", r.Hash(), hash.Sum(nil)[:16])
}

// withMatchesOf gives each of the record's patterns its match among known. One that has none waits for an attempt.
func (r Record) withMatchesOf(known []Match) Record {
	r.Matches, r.withMatches = nil, nil
	if len(r.Patterns) == 0 {
		return r
	}
	named := map[string]bool{}
	for _, image := range r.Images {
		named[image.Reference] = true
	}
	r.withMatches = slices.Clip(r.Images)
	for _, pattern := range r.Patterns {
		match := Match{Listing: Listing{Pattern: pattern.TagPattern}, Requested: 1}
		if i := slices.IndexFunc(known, func(m Match) bool { return m.Pattern == pattern.TagPattern }); i >= 0 {
			match = known[i]
		}
		r.Matches = append(r.Matches, match)

		for _, tag := range match.Tags {
			if reference := pattern.Repository + ":" + tag; !named[reference] {
				named[reference] = true
				r.withMatches = append(r.withMatches, imagelist.Image{Reference: reference, Sources: pattern.Sources})
			}
		}
	}
	return r
}

// Listings returns those of the record's patterns that have one.
func (r Record) Listings() (listings []Listing) {
	for _, match := range r.Matches {
		if !match.Listed.IsZero() {
			listings = append(listings, match.Listing)
		}
	}
	return listings
}

// decodeMatches gives none for a damaged document, since the next attempt lists the tags again.
func decodeMatches(content []byte) (matches []Match) {
	var listings []Listing
	_ = json.Unmarshal(content, &listings)
	for _, listing := range listings {
		matches = append(matches, Match{Listing: listing, Requested: 1})
	}
	return matches
}

// ChangeMatches passes each of a list's matches through change, and announces the list if that did anything.
// New tags are durable first. If they cannot be saved they count all the same, and the error says so.
func (s *Store) ChangeMatches(key Key, change func(*Match)) (err error) {
	unlock := s.lock(key)
	defer unlock()
	before := s.Get(key)
	matches := slices.Clone(before.Matches)
	for i := range matches {
		change(&matches[i])
	}
	if reflect.DeepEqual(matches, before.Matches) {
		return nil
	}

	after := before.withMatchesOf(matches)
	if after.HashWithMatches() != before.HashWithMatches() {
		err = s.saveListings(after)
	}
	s.remember(after)
	s.onChange(after)
	return err
}

func (s *Store) saveListings(record Record) error {
	var content []byte
	if listings := record.Listings(); len(listings) > 0 {
		content, _ = json.Marshal(listings) // Strings and times always encode.
	}
	return s.disk.SaveDocument(matchesKind, ID(record.Key), content)
}

// PatternStatus is how one pattern of a list stands.
type PatternStatus struct {
	imagelist.Pattern
	// Tags are those that the list warms, newest first. Matching counts all that fit.
	Tags     []string `json:"tags"`
	Matching int      `json:"matching"`
	// Listed is when the upstream last gave its tags.
	Listed time.Time `json:"listed,omitzero"`
	// Verdict is empty until the pattern has had its attempt.
	Verdict preflight.Verdict `json:"verdict,omitempty"`
	Detail  string            `json:"detail,omitempty"`
}

// PatternStatuses reports on the record's patterns.
func (r Record) PatternStatuses() (statuses []PatternStatus) {
	for i, match := range r.Matches {
		status := PatternStatus{
			Pattern:  r.Patterns[i],
			Tags:     append([]string{}, match.Tags...),
			Matching: match.Matching,
			Listed:   match.Listed,
		}
		status.Verdict, status.Detail = match.verdict()
		statuses = append(statuses, status)
	}
	return statuses
}

func (m Match) verdict() (verdict preflight.Verdict, detail string) {
	switch {
	case m.IsPending():
		return "", ""
	case m.Failure != nil && len(m.Tags) > 0:
		return m.Failure.Verdict, m.Failure.Detail + "; the tags that it last matched stay on the list"
	case m.Failure != nil:
		return m.Failure.Verdict, m.Failure.Detail
	case len(m.Tags) == 0:
		return preflight.ManifestUnknown, "none of the repository's tags matches"
	case m.Pattern.Newest == 0 && m.Matching > patterns.MaxTags:
		return preflight.OK, fmt.Sprintf("%d tags match, and only the newest %d are warmed", m.Matching, patterns.MaxTags)
	}
	return preflight.OK, ""
}

// EmptyPatterns says, for each pattern that has had its attempt and stands for no image, why that is.
func (r Record) EmptyPatterns() (problems []string) {
	for _, match := range r.Matches {
		if _, detail := match.verdict(); !match.IsPending() && len(match.Tags) == 0 {
			problems = append(problems, fmt.Sprintf("the pattern %s gives no image: %s", match.Pattern, detail))
		}
	}
	return problems
}
