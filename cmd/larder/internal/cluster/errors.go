package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// RefusedError is an answer of Kubernetes that asking again will not change.
type RefusedError struct{ message string }

func (e *RefusedError) Error() string { return e.message }

func refusedf(format string, args ...any) error {
	return &RefusedError{message: fmt.Sprintf(format, args...)}
}

// UnreachableError says that the cluster, or the server behind it, did not answer.
type UnreachableError struct {
	target string
	cause  error
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("cannot reach %s: %v", e.target, e.cause)
}
func (e *UnreachableError) Unwrap() error { return e.cause }

// explain sorts the failure of a call to target. role says who would have been allowed to make it.
func (c *Cluster) explain(err error, target, role string) error {
	answer, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		if failed, ok := errors.AsType[*url.Error](err); ok {
			err = failed.Err
		}
		return &UnreachableError{target: "the API server of " + c.String(), cause: err}
	}
	switch code := answer.Status().Code; {
	case code == http.StatusUnauthorized:
		return refusedf("Kubernetes does not accept the credentials of %s; log in again", c)
	case code == http.StatusForbidden:
		return refusedf("this needs %s; Kubernetes says: %v", role, err)
	case code == http.StatusTooManyRequests, code >= http.StatusInternalServerError:
		return &UnreachableError{target: target, cause: err}
	}
	return refusedf("Kubernetes refused a call to %s: %v", target, err)
}
