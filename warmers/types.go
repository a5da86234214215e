package warmers

import (
	"github.com/larder/larder/warmers/internal/catalog"
	"github.com/larder/larder/warmers/internal/checks"
	"github.com/larder/larder/warmers/internal/lists"
)

type (
	// Key identifies a list by its Source, Namespace and Name. A file's list has its folder as the namespace.
	Key = lists.Key
	// Spec is what a list declares.
	Spec = lists.Spec
	// Precondition accepts the revision that an edit expects, which is 0 for no list. nil accepts any.
	Precondition = lists.Precondition
	// State says what the mirror holds, where a verdict says what the upstream has.
	State = lists.State
	// Status is a list with the state of its images.
	Status = lists.Status
	// ImageStatus is the state of one image. It has no verdict until the image has been checked.
	ImageStatus = lists.ImageStatus
	// CachedImage is an image of which the mirror holds at least the top manifest.
	CachedImage = catalog.CachedImage
	// Checker is one run over images that may need credentials.
	Checker = checks.Checker
)

// MaxImages is the limit for one list.
const MaxImages = lists.MaxImages

// The sources of lists. Only its source may edit a list.
const (
	FromAPI     = lists.FromAPI
	FromFile    = lists.FromFile
	FromCluster = lists.FromCluster
	// FromAdmission has the images that one replica's webhook has just admitted, until discovery finds them.
	FromAdmission = lists.FromAdmission
)

// A list is Warming, Ready or Failed. An image is Warming, Warm or Failed.
const (
	Warming = lists.Warming
	Ready   = lists.Ready
	Warm    = lists.Warm
	Failed  = lists.Failed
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

// APIKey names a list that is kept through the API.
func APIKey(name string) (Key, error) { return lists.APIKey(name) }
