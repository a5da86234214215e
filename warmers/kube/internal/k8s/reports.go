package k8s

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// reportObject is an object that only Larder writes, and that so has neither spec nor status.
type reportObject[T any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Report            T `json:"report"`
}

// PutReport sets the report of a cluster-wide object, and creates the object if need be.
func PutReport[T any](ctx context.Context, c *Client, r Resource, kind string, object metav1.ObjectMeta, report T) error {
	err := c.Patch(ctx, r, "", object.Name, Set("/report", report))
	if !apierrors.IsNotFound(err) {
		return err
	}
	return Create(ctx, c, r, "", reportObject[T]{
		TypeMeta:   metav1.TypeMeta{APIVersion: r.GroupVersion().String(), Kind: kind},
		ObjectMeta: object,
		Report:     report,
	})
}
