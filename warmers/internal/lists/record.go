package lists

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/larder/larder/warmers/imagelist"
)

// tombstoneLife is how long a replica can be away without bringing a deleted list back.
const tombstoneLife = 30 * 24 * time.Hour

// Record is one version of a list, as it is stored on disk and in Redis.
// The zero Record stands for a list that has never existed.
type Record struct {
	Key
	Spec
	Revision int64 `json:"revision"`
	// Edited decides between versions that replicas made while cut off from each other.
	Edited time.Time `json:"edited,omitzero"`
	// Alone marks an edit that was made with no Redis, whose revision means nothing to a fleet.
	Alone bool `json:"alone,omitempty"`
	// Deleted makes the record a tombstone. A later list of this name goes on from its revision.
	Deleted time.Time `json:"deleted,omitzero"`

	// SourceError says why the list's file cannot be used now. It is not stored.
	SourceError string `json:"-"`
	// Matches are in the order of Patterns. They are no part of a version, so the [Store] keeps them apart, and adds them.
	Matches []Match `json:"-"`
	// withMatches is Images and then what Matches add, or nil if they add nothing.
	withMatches []imagelist.Image
}

// Exists is false for a tombstone and for the zero Record.
func (r Record) Exists() bool { return r.Revision > 0 && r.Deleted.IsZero() }

// Expired reports whether the record is a tombstone that is no longer kept.
func (r Record) Expired() bool { return !r.Deleted.IsZero() && time.Since(r.Deleted) > tombstoneLife }

// SameVersion reports whether both are the same edit, under the same revision.
func (r Record) SameVersion(other Record) bool {
	return r.Revision == other.Revision && r.Edited.Equal(other.Edited)
}

// isFullerCopyOf reports whether r is the same version as other, with fields that other has lost.
// An earlier release saves a list without the fields that it does not know.
func (r Record) isFullerCopyOf(other Record) bool {
	return r.SameVersion(other) && len(r.Encode()) > len(other.Encode())
}

// supersedes reports whether r is the later of two versions of a list.
// lastLoss is when Redis was last found to have lost lists.
func (r Record) supersedes(other Record, lastLoss time.Time) bool {
	// With no loss since the other was made, Redis has put the two in order, whatever their clocks say.
	orderedByRedis := !r.Alone && !other.Alone && !lastLoss.After(other.Edited)
	if orderedByRedis && r.Revision > other.Revision {
		return true
	}
	if r.Edited.Equal(other.Edited) {
		return r.Revision > other.Revision
	}
	return r.Edited.After(other.Edited)
}

// Interval is the time between checks of the list's images.
func (r Record) Interval() time.Duration {
	interval, _ := time.ParseDuration(cmp.Or(r.Refresh, DefaultRefresh)) // It was validated before it was stored.
	return interval
}

// Hash is equal on replicas that have the same declaration. Replicas of earlier
// releases compare it with their own, so the way it is computed cannot change.
func (r Record) Hash() string {
	hash := sha256.New()
	_, _ = fmt.Fprintln(hash, ID(r.Key), r.Platforms, r.Interval(), r.Credentials, r.PullSecrets, r.Referrers)
	for _, image := range r.Images {
		_, _ = fmt.Fprintln(hash, image.Reference)
	}
	for _, pattern := range r.Patterns {
		_, _ = fmt.Fprintln(hash, pattern)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

// Encode returns the stored form.
func (r Record) Encode() []byte {
	content, _ := json.Marshal(r) // Strings and times always encode.
	return content
}

// unusedRevision returns a revision above the given one that no replica can have used, even one
// whose edits this replica has never seen. It is the Unix time in milliseconds.
func unusedRevision(above int64) int64 { return max(above+1, time.Now().UnixMilli()) }
