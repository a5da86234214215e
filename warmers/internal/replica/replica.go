// Package replica is all that the replicas of a mirror agree on about warm lists: the API's lists,
// who asks the upstream about an image, whether a list is ready everywhere, and purges.
package replica

import (
	"context"
	"time"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/preflight"
)

// Set is the replicas of a mirror, as this one sees them. Its forms are [Solo] and [Redis].
type Set interface {
	lists.Replicas

	// Start begins to answer the other replicas, and to keep in step with them.
	Start(Local)
	Close()

	// Peers lists the other replicas that are answering.
	Peers() []string
	// Leaders lists those of them that check an image before this one does, in the order in which to ask them.
	Leaders() []string
	// AskLeader asks a leader about an image.
	AskLeader(ctx context.Context, leader string, question Question) (Answer, error)
	// PinsOf returns the pins that each peer has for a list.
	PinsOf(ctx context.Context, list lists.Key) []shared.ListPins

	// Refresh passes on a request to check a list's images again.
	Refresh(ctx context.Context, list lists.Key, request string)
	// RefreshTag passes on a request to ask the upstream about a tag now.
	RefreshTag(ctx context.Context, request TagRequest)
	// TagHistories returns what the peers have seen of some tags. See [moves.Tracker.Records].
	TagHistories(ctx context.Context, of oci.Reference) []moves.Record
	// ListingsOf returns what the peers have for a list's patterns.
	ListingsOf(ctx context.Context, list lists.Key) []lists.Listing
	// SpreadListings has the peers take this replica's.
	SpreadListings(ctx context.Context, list lists.Key)
	// Purge passes on a purge. It returns the bytes freed elsewhere, and whether any peer had the image.
	Purge(ctx context.Context, image oci.Reference) (freed int64, found bool)

	// Poll asks the peers how their lists stand.
	Poll(ctx context.Context)
	// StateOf returns a list's state on all replicas, given that on this one. It answers from the last poll.
	StateOf(list lists.Key, own Summary) (state lists.State, detail string)
	// Version changes whenever StateOf may answer differently.
	Version() string
}

// Local is what this replica does for the others.
type Local struct {
	Images Images
	// Purge removes an image from this replica's disk and from the object store.
	Purge func(ctx context.Context, image oci.Reference) (freed int64, err error)
	// RefreshTag must not wait for the upstream.
	RefreshTag   func(ctx context.Context, request TagRequest)
	TagHistories func(of oci.Reference) []moves.Record
	Patterns     Patterns
}

// Patterns is this replica's work on its lists' patterns.
type Patterns interface {
	Listings(list lists.Key) []lists.Listing
	// Adopt takes those listings that are later than this replica's.
	Adopt(list lists.Key, theirs []lists.Listing)
}

// TagRequest asks every replica to check a tag or, if that is empty, the patterns for its repository.
type TagRequest struct {
	Tag oci.Reference `json:"tag"`
	// ID has the leader check a listed image once for them all.
	ID string `json:"id"`
}

// Images is this replica's work on its lists' images.
type Images interface {
	// Answer waits a moment for news of an image.
	Answer(ctx context.Context, question Question) Answer
	Refresh(list lists.Key, request string) error
	PinsOf(list lists.Key) shared.ListPins
	Summaries() map[lists.Key]Summary
	// Version changes whenever the summaries may have.
	Version() string
}

// Summary is how a list stands on one replica.
type Summary struct {
	// Hash is that of the list's record, with the tags of its patterns.
	Hash     string      `json:"declared"`
	Revision int64       `json:"revision"`
	State    lists.State `json:"state"`
	Detail   string      `json:"detail,omitempty"`
}

// ImageKey names an image under the settings that it is warmed with. It is equal on all replicas.
type ImageKey struct {
	Reference string `json:"reference"`
	Settings  string `json:"settings"`
}

// Question asks a leader for the outcome of its attempt at an image.
type Question struct {
	Image ImageKey `json:"image"`
	// Request names the edit or refresh that wants a new check, if there is one. The leader checks once for each.
	Request string `json:"request,omitempty"`
	// List is the one that made the request.
	List lists.Key `json:"list,omitzero"`
	// Attempt is 0 in a first question. Later ones repeat the number that the leader gave.
	Attempt int64 `json:"attempt,omitempty"`
	// UntilDone is set once the asker has heard that the check has passed, and waits only for the download.
	UntilDone bool `json:"untilDone,omitempty"`
}

// Answer is how a leader's attempt at an image stands.
type Answer struct {
	// Attempt is 0 if none of the leader's lists names the image.
	Attempt int64 `json:"attempt,omitempty"`
	// Interval is how often the leader checks the image.
	Interval time.Duration `json:"interval,omitempty"`
	// Result has no verdict until the leader has checked the image.
	Result preflight.Result `json:"result"`

	// The rest is set once the attempt is done.
	Done bool `json:"done,omitempty"`
	// Pin is zero unless the image is warm.
	Pin storage.Pin `json:"pin,omitzero"`
	// NextIn is the time until the leader's next attempt.
	NextIn time.Duration `json:"nextIn,omitempty"`
	// History is that of the image's tag, which a follower does not see for itself.
	History moves.Record `json:"history,omitzero"`
}
