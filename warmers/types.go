package warmers

import (
	"github.com/larder/larder/warmers/internal/catalog"
	"github.com/larder/larder/warmers/internal/lists"
)

// Key identifies a list by its Source, Namespace and Name. A file's list has its folder as the namespace.
type Key lists.Key

// APIKey names a list that is kept through the API.
func APIKey(name string) (Key, error) {
	key, err := lists.APIKey(name)
	return Key(key), err
}

// Spec is what a list declares.
type Spec lists.Spec

// Validate checks the limits and options, but not the references.
func (s Spec) Validate() error { return lists.Spec(s).Validate() }

// Malformed names the malformed references, if there are any.
func (s Spec) Malformed() error { return lists.Spec(s).Malformed() }

// Precondition accepts the revision that an edit expects, which is 0 for no list. nil accepts any.
type Precondition func(revision int64) bool

// The limits for one list.
const (
	MaxImages   = lists.MaxImages
	MaxPatterns = lists.MaxPatterns
)

// The sources of lists. Only its source may edit a list.
const (
	FromAPI     = lists.FromAPI
	FromFile    = lists.FromFile
	FromCluster = lists.FromCluster
	// FromAdmission has the images that one replica's webhook has just admitted, until discovery finds them.
	FromAdmission = lists.FromAdmission
)

var (
	// ErrConflict is the error for an edit whose precondition does not hold.
	ErrConflict = lists.ErrConflict
	// ErrTooManyLists is the error for creating a list past the limit.
	ErrTooManyLists = lists.ErrTooManyLists
	// ErrPinned is the error for purging an image that a list declares.
	ErrPinned = catalog.ErrPinned
	// ErrNotReady is the error for exporting a list whose images are not all complete.
	ErrNotReady = catalog.ErrNotReady
)
