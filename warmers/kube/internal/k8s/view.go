package k8s

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/larder/larder/internal/background"
)

// Query says which objects to watch. Empty fields take in all.
type Query struct {
	Resource        Resource
	Namespace, Name string
	Labels          string
}

// View keeps a value extracted from each of some objects, and follows their changes.
type View[T any] struct {
	informer cache.SharedIndexInformer
	absent   atomic.Bool
	failure  atomic.Pointer[string]
}

// extracted stands in the informer's cache for an object many times its size.
type extracted[T any] struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	value T
}

// DeepCopyObject need not go deep, since nobody changes the value.
func (d *extracted[T]) DeepCopyObject() runtime.Object { return new(*d) }

// sameAs lets a value say for itself which of its changes matter.
func (d *extracted[T]) sameAs(other *extracted[T]) bool {
	if value, decides := any(d.value).(interface{ Same(T) bool }); decides {
		return value.Same(other.value)
	}
	return reflect.DeepEqual(d.value, other.value)
}

// extractFrom runs on the informer's goroutines, where a panic would end the process.
func extractFrom[T any](object *unstructured.Unstructured, extract func(*unstructured.Unstructured) T) *extracted[T] {
	d := &extracted[T]{ObjectMeta: metav1.ObjectMeta{
		Namespace:       object.GetNamespace(),
		Name:            object.GetName(),
		ResourceVersion: object.GetResourceVersion(),
	}}
	background.Run(func() { d.value = extract(object) })
	return d
}

// pageSize bounds how many full objects are in memory at once.
const pageSize = 250

// Watch runs until ctx ends. It keeps what extract makes of each object, and calls changed when any of that changes.
func Watch[T any](
	ctx context.Context, c *Client, q Query, extract func(*unstructured.Unstructured) T, changed func(),
) *View[T] {
	v := new(View[T])
	resource := c.api.Resource(q.Resource).Namespace(q.Namespace)
	narrow := func(options metav1.ListOptions) metav1.ListOptions {
		options.LabelSelector = q.Labels
		if q.Name != "" {
			options.FieldSelector = "metadata.name=" + q.Name
		}
		return options
	}
	note := func(err error) {
		v.absent.Store(apierrors.IsNotFound(err))
		var failure *string
		if err != nil && !v.absent.Load() && ctx.Err() == nil {
			failure = new(fmt.Sprintf("%s cannot be watched: %v; check the API server, and Larder's RBAC",
				q.Resource.GroupResource(), err))
		}
		before := v.failure.Swap(failure)
		if before == nil && failure != nil {
			c.Log.Warn("part of the cluster cannot be seen; its lists stay as they were", "cause", *failure)
		}
		changed()
	}
	v.informer = cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// With a version, the API server would send all pages as one.
			options.ResourceVersion, options.ResourceVersionMatch = "", ""
			options.Limit = pageSize
			page, err := resource.List(ctx, narrow(options))
			note(err)
			if err != nil {
				return nil, err
			}
			list := &metainternal.List{
				ListMeta: metav1.ListMeta{ResourceVersion: page.GetResourceVersion(), Continue: page.GetContinue()},
			}
			for _, object := range page.Items {
				list.Items = append(list.Items, extractFrom(&object, extract))
			}
			return list, nil
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			stream, err := resource.Watch(ctx, narrow(options))
			if !apierrors.IsInvalid(err) && !apierrors.IsResourceExpired(err) { // The library then lists.
				note(err)
			}
			if err != nil {
				return nil, err
			}
			convert := func(e watch.Event) (watch.Event, bool) { return extractEvent(e, extract), true }
			return watch.Filter(stream, convert), nil
		},
	}, new(extracted[T]), 0, nil)
	// This fails only once the informer has stopped. The library's own signatures have no types.
	_, _ = v.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { changed() },
		DeleteFunc: func(any) { changed() },
		UpdateFunc: func(before, after any) {
			if !before.(*extracted[T]).sameAs(after.(*extracted[T])) {
				changed()
			}
		},
	})
	background.Go(func() { v.informer.RunWithContext(ctx) })
	background.Go(func() {
		if cache.WaitForCacheSync(ctx.Done(), v.informer.HasSynced) {
			changed()
		}
	})
	return v
}

func extractEvent[T any](e watch.Event, extract func(*unstructured.Unstructured) T) watch.Event {
	object, ok := e.Object.(*unstructured.Unstructured)
	switch {
	case !ok || e.Type == watch.Error:
	case e.Type == watch.Bookmark: // Its annotations mark the end of the first objects.
		e.Object = &extracted[T]{ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: object.GetResourceVersion(),
			Annotations:     object.GetAnnotations(),
		}}
	default:
		e.Object = extractFrom(object, extract)
	}
	return e
}

// Synced reports whether the view was ever complete. A kind that the cluster lacks counts as complete and empty.
func (v *View[T]) Synced() bool { return v.informer.HasSynced() || v.absent.Load() }

// Failure says why the view is not current, or is empty.
func (v *View[T]) Failure() string { return *cmp.Or(v.failure.Load(), new("")) }

// Get returns the value of one object, or the zero value. The key is NAMESPACE/NAME, or a name alone.
func (v *View[T]) Get(key string) (value T) {
	if object, found, _ := v.informer.GetStore().GetByKey(key); found {
		return object.(*extracted[T]).value
	}
	return value
}

// Items are in no order. The caller must not change them.
func (v *View[T]) Items() (items []T) {
	for _, object := range v.informer.GetStore().List() {
		items = append(items, object.(*extracted[T]).value)
	}
	return items
}
