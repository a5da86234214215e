package pinning

import (
	"strings"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/internal/lists"
)

// reason says why content is pinned. It starts the pin's name, and is part of the stored format.
type reason string

const (
	// complete keeps the last version of a listed image that was fetched in full.
	complete reason = "whole "
	// arriving keeps the parts of another version while that is being fetched.
	arriving reason = "arriving "
	// importing keeps the content of an import until its list pins it.
	importing reason = "import "
)

// holder is one image of one list. It is spelled as the list's ID and then the reference.
type holder string

func holderOf(list lists.Key, reference string) holder { return holder(lists.ID(list) + reference) }

// pinName is the name of a pin in the store.
type pinName struct {
	reason reason
	holder holder
}

func (h holder) pin(why reason) pinName { return pinName{reason: why, holder: h} }

// droppedPin names the pin on the parts that an image no longer needs, of which first is one.
func (h holder) droppedPin(first oci.Digest) pinName {
	return pinName{reason: complete, holder: h + " " + holder(first)}
}

// reference relies on a list's ID ending in a quote, which no valid reference has.
func (h holder) reference() string {
	rest := string(h[strings.LastIndexByte(string(h), '"')+1:])
	reference, _, _ := strings.Cut(rest, " ")
	return reference
}

func (n pinName) String() string { return string(n.reason) + string(n.holder) }
