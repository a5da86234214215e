package k8s

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	// eventLife is how long the API server keeps an Event by default.
	eventLife  = time.Hour
	maxMessage = 1000
)

// Reference names an object for an Event.
func Reference(object *unstructured.Unstructured) corev1.ObjectReference {
	return corev1.ObjectReference{
		APIVersion: object.GetAPIVersion(),
		Kind:       object.GetKind(),
		Namespace:  object.GetNamespace(),
		Name:       object.GetName(),
		UID:        object.GetUID(),
	}
}

// Event records an Event about an object, at most once in an hour for each topic. Its name
// follows from these, so that replicas and restarts do not repeat it either.
func (c *Client) Event(ctx context.Context, about corev1.ObjectReference, kind, reason, topic, message string) {
	name := fmt.Sprintf("larder.%.12x", sha256.Sum256(fmt.Append(nil, about, reason, topic)))
	if next, _ := c.events.Get(name); time.Now().Before(next) {
		return
	}

	now := metav1.Now()
	namespace := cmp.Or(about.Namespace, metav1.NamespaceDefault)
	err := Create(ctx, c, Resource{Version: "v1", Resource: "events"}, namespace, corev1.Event{
		TypeMeta:       metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta:     metav1.ObjectMeta{Name: name},
		InvolvedObject: about,
		Type:           kind,
		Reason:         reason,
		Message:        fmt.Sprintf("%.*s", maxMessage, message),
		Source:         corev1.EventSource{Component: "larder"},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	})
	wait := eventLife + time.Minute
	if err != nil && !apierrors.IsAlreadyExists(err) && ctx.Err() == nil {
		c.Log.Warn("an Event could not be made", "object", about.Kind+"/"+about.Name, "cause", err)
		wait = time.Minute
	}
	c.events.Add(name, time.Now().Add(wait))
}
