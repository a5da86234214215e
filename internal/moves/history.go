// Package moves keeps the history of each tag's digests, and holds back the moves of the tags that have a delay.
package moves

import (
	"cmp"
	"slices"
	"time"

	"github.com/larder/larder/registry/oci"
)

// maxVersions bounds one tag's history.
const maxVersions = 10

// Version is one stretch of time in which a tag named a digest. A tag that comes back to a digest starts a new one.
type Version struct {
	Digest oci.Digest `json:"digest"`
	// FirstSeen is zero for a digest that was cached before the history began.
	FirstSeen time.Time `json:"firstSeen,omitzero"`
	// Followed is when the mirror followed the move to this digest. It is zero if it has not, and for the first version.
	Followed time.Time `json:"followed,omitzero"`
}

// History is a tag's versions, oldest first. It is never changed in place.
type History []Version

// latest is what the upstream last said. It is zero for an empty history.
func (h History) latest() Version {
	if len(h) == 0 {
		return Version{}
	}
	return h[len(h)-1]
}

// servedIndex is that of the last version that was followed, or else of the first. Since a first sighting has
// no Followed time, a replica that has missed the earlier digest cannot make the others follow a move.
func (h History) servedIndex() int {
	for i, v := range slices.Backward(h) {
		if !v.Followed.IsZero() {
			return i
		}
	}
	return 0
}

// served is the digest that clients get, or "" for an empty history.
func (h History) served() oci.Digest {
	if len(h) == 0 {
		return ""
	}
	return h[h.servedIndex()].Digest
}

// isHeld reports whether clients get another digest than the upstream has.
func (h History) isHeld() bool { return h.served() != h.latest().Digest }

// observe adds what the upstream said when it was asked. A move is followed only when the upstream confirms it after
// the delay, so a digest that was withdrawn in the meantime is never served.
func (h History) observe(d oci.Digest, asked, now time.Time, delay time.Duration) History {
	if asked.Before(h.latest().FirstSeen) {
		return h // A later answer has overtaken this one.
	}
	next := h
	if d != h.latest().Digest {
		next = append(slices.Clip(h), Version{Digest: d, FirstSeen: after(h.latest().FirstSeen, now)})
	}
	hasWaited := delay == 0 || asked.Sub(next.latest().FirstSeen) >= delay
	if hasWaited {
		next = next.follow(now)
	}
	return next.trimmed()
}

// after keeps versions in order even if the clock is not.
func after(earlier, now time.Time) time.Time {
	if now.After(earlier) {
		return now
	}
	return earlier.Add(time.Nanosecond)
}

// follow makes the latest version the one that is served.
func (h History) follow(now time.Time) History {
	if len(h) == 0 || h.servedIndex() == len(h)-1 {
		return h
	}
	next := slices.Clone(h)
	next[len(next)-1].Followed = now
	return next
}

// trimmed drops the oldest versions, but never the one that is served.
func (h History) trimmed() History {
	excess := len(h) - maxVersions
	if excess <= 0 {
		return h
	}
	served := h.servedIndex()
	if served >= excess {
		return slices.Clone(h[excess:])
	}
	return slices.Concat(h[served:served+1], h[excess+1:])
}

// merge adds another replica's history of the same tag. The earliest sighting of a version counts.
func (h History) merge(other History) History {
	all := slices.Concat(h, other)
	slices.SortFunc(all, func(a, b Version) int {
		return cmp.Or(a.FirstSeen.Compare(b.FirstSeen), cmp.Compare(a.Digest, b.Digest))
	})
	var merged History
	for _, v := range all {
		if v.Digest != merged.latest().Digest {
			merged = append(merged, v)
			continue
		}
		same := &merged[len(merged)-1]
		same.FirstSeen = earliest(same.FirstSeen, v.FirstSeen)
		same.Followed = earliest(same.Followed, v.Followed)
	}
	return merged.trimmed()
}

// earliest passes over a time that is zero.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func (h History) equal(other History) bool {
	return slices.EqualFunc(h, other, func(a, b Version) bool {
		return a.Digest == b.Digest && a.FirstSeen.Equal(b.FirstSeen) && a.Followed.Equal(b.Followed)
	})
}

// isValid is for a history that has been read from elsewhere.
func (h History) isValid() bool {
	return len(h) > 0 && !slices.ContainsFunc(h, func(v Version) bool {
		_, err := oci.ParseDigest(string(v.Digest))
		return err != nil
	})
}
