package moves

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

// Move is the last time that a tag moved.
type Move struct {
	From oci.Digest `json:"from"`
	To   oci.Digest `json:"to"`
	Seen time.Time  `json:"seen"`
	// Held is set while clients still get From.
	Held bool `json:"held,omitempty"`
	// HeldUntil is zero for a tag that is frozen.
	HeldUntil time.Time `json:"heldUntil,omitzero"`
}

func (m Move) String() string {
	moved := fmt.Sprintf("the tag moved from %s to %s at %s", m.From, m.To, m.Seen.UTC().Format(time.RFC3339))
	switch {
	case !m.Held:
		return moved
	case m.HeldUntil.IsZero():
		return moved + "; it is frozen, so the mirror serves the old digest until the move is accepted"
	}
	return moved + "; the mirror serves the old digest at least until " + m.HeldUntil.UTC().Format(time.RFC3339)
}

// LastMove returns nil for a tag that has not been seen to move.
func (t *Tracker) LastMove(name storage.TagName) *Move {
	return t.lastMoveIn(Record{name, t.History(name)})
}

func (t *Tracker) lastMoveIn(r Record) *Move {
	h := r.Versions
	if len(h) < 2 {
		return nil
	}
	move := &Move{From: h[len(h)-2].Digest, To: h.latest().Digest, Seen: h.latest().FirstSeen}
	if delay := t.rules.delayOf(r.Tag); delay > 0 && h.isHeld() {
		move.From = h.served()
		move.Held = true
		if delay != frozen {
			move.HeldUntil = move.Seen.Add(delay)
		}
	}
	return move
}

// Tag is a tag's history as the API gives it.
type Tag struct {
	Reference string `json:"reference"`
	// Private is set for the tag as clients with credentials see it.
	Private  bool       `json:"private,omitempty"`
	Serving  oci.Digest `json:"serving"`
	LastMove *Move      `json:"lastMove,omitempty"`
	// Versions are in order, oldest first.
	Versions []Version `json:"versions"`
}

// Records returns the histories of a tag or, if the tag is empty, of a repository.
// With the zero reference it returns all that have a move.
func (t *Tracker) Records(of oci.Reference) (records []Record) {
	consider := func(name storage.TagName, h History) {
		wanted := name.Repo == of.Repo && (of.Tag == "" || name.Tag == of.Tag)
		if wanted || of == (oci.Reference{}) && len(h) > 1 {
			records = append(records, Record{Tag: name, Versions: h})
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, h := range t.delayed {
		consider(name, h)
	}
	for _, name := range t.undelayed.Keys() {
		consider(name, t.peek(name))
	}
	return records
}

// Report adds up records, which may be from several replicas. The tags are in order.
func (t *Tracker) Report(records []Record) []Tag {
	merged := map[storage.TagName]History{}
	for _, r := range records {
		merged[r.Tag] = merged[r.Tag].merge(r.Versions)
	}
	tags := []Tag{}
	for name, h := range merged {
		tag := Tag{
			Reference: oci.Reference{Repo: name.Repo, Tag: name.Tag}.String(),
			Private:   name.Private,
			Serving:   h.latest().Digest,
			LastMove:  t.lastMoveIn(Record{name, h}),
			Versions:  h,
		}
		if t.Delays(name) {
			tag.Serving = h.served()
		}
		tags = append(tags, tag)
	}
	slices.SortFunc(tags, func(a, b Tag) int {
		return cmp.Or(cmp.Compare(a.Reference, b.Reference), cmp.Compare(fmt.Sprint(a.Private), fmt.Sprint(b.Private)))
	})
	return tags
}

// Held returns the histories of the tags whose last move is being held back.
func (t *Tracker) Held() (records []Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, h := range t.delayed {
		if h.isHeld() {
			records = append(records, Record{Tag: name, Versions: h})
		}
	}
	return records
}
