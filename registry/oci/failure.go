package oci

import (
	"errors"
	"fmt"
	"time"
)

// Kind says why something failed. Its value is used as a metric label.
type Kind string

// The kinds of failure.
const (
	Invalid       Kind = "invalid"        // the request is malformed
	NotMirrored   Kind = "not-mirrored"   // the upstream is not on the allow list
	NotFound      Kind = "not-found"      // the upstream says that it has no such thing
	Denied        Kind = "denied"         // the upstream refuses access
	LoginRejected Kind = "login-rejected" // our own login failed, and anonymous access is refused
	RateLimited   Kind = "rate-limited"   // the upstream's limit
	Unreachable   Kind = "unreachable"    // no usable answer
	Timeout       Kind = "timeout"        // no answer in time
	Corrupt       Kind = "corrupt"        // the bytes are not those that the digest names
	Unsupported   Kind = "unsupported"    // a signed schema 1 manifest
	Overloaded    Kind = "overloaded"     // our own limit
	NoSpace       Kind = "no-space"       // the store cannot take it
)

// ErrPolicy is wrapped by a [Denied] error that no login would change.
var ErrPolicy = errors.New("the registry's policy forbids it")

// Error is a failure of a known kind.
type Error struct {
	Kind    Kind
	RetryAt time.Time // set for RateLimited, and for a Timeout that may pass
	// Doubtful marks a NotFound that might not hold for a working login.
	Doubtful bool
	Err      error
}

// Errorf formats a failure of the given kind.
func Errorf(kind Kind, format string, args ...any) *Error {
	return &Error{Kind: kind, Err: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// KindOf classifies err, and returns "" for nil. An unexplained failure counts
// as Unreachable, so that it is never taken for absence.
func KindOf(err error) Kind {
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return Unreachable
}

// RetryAt is when the rate limit behind err ends, or the zero time.
func RetryAt(err error) time.Time {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.RetryAt
	}
	return time.Time{}
}

// Refused reports whether err is the upstream's final "no". Any other failure
// says nothing about whether the content exists.
func Refused(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && (e.Kind == NotFound || e.Kind == Denied) && !e.Doubtful
}
