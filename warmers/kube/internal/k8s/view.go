package k8s

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"sync/atomic"

	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"

	"github.com/larder/larder/internal/background"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// Query says which objects to watch. Empty fields take in all.
type Query struct {
	Resource        Resource
	Namespace, Name string
	Labels          string
}

// View is what matters of some objects, kept current.
type View[T any] struct {
	informer cache.SharedIndexInformer
	absent   atomic.Bool
	trouble  atomic.Pointer[string]
}

// distilled stands in the informer's cache for an object many times its size.
type distilled[T any] struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	value T
}

// DeepCopyObject need not go deep, since nobody changes the value.
func (d *distilled[T]) DeepCopyObject() runtime.Object { return new(*d) }

// distilledFrom runs on the informer's goroutines, where a panic would end the process.
func distilledFrom[T any](whole *unstructured.Unstructured, distil func(*unstructured.Unstructured) T) *distilled[T] {
	d := &distilled[T]{ObjectMeta: metav1.ObjectMeta{
		Namespace: whole.GetNamespace(), Name: whole.GetName(), ResourceVersion: whole.GetResourceVersion(),
	}}
	background.Run(func() { d.value = distil(whole) })
	return d
}

// pageSize bounds how many whole objects are in memory at once.
const pageSize = 250

// Watch runs until ctx ends. It keeps what distil makes of each object, and calls changed when any of that changes.
func Watch[T any](ctx context.Context, c *Client, q Query, distil func(*unstructured.Unstructured) T, changed func()) *View[T] {
	v, resource := new(View[T]), c.api.Resource(q.Resource).Namespace(q.Namespace)
	narrow := func(options metav1.ListOptions) metav1.ListOptions {
		if options.LabelSelector = q.Labels; q.Name != "" {
			options.FieldSelector = "metadata.name=" + q.Name
		}
		return options
	}
	note := func(err error) {
		v.absent.Store(apierrors.IsNotFound(err))
		var trouble *string
		if err != nil && !v.absent.Load() && ctx.Err() == nil {
			trouble = new(fmt.Sprintf("%s cannot be watched: %v", q.Resource.GroupResource(), err))
		}
		if before := v.trouble.Swap(trouble); before == nil && trouble != nil {
			c.Log.Warn("part of the cluster cannot be seen; the lists that came from it stand", "cause", *trouble)
		}
		changed()
	}
	v.informer = cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// With a version, the API server would send all pages as one.
			options.ResourceVersion, options.ResourceVersionMatch, options.Limit = "", "", pageSize
			page, err := resource.List(ctx, narrow(options))
			note(err)
			if err != nil {
				return nil, err
			}
			list := &metainternal.List{ListMeta: metav1.ListMeta{ResourceVersion: page.GetResourceVersion(), Continue: page.GetContinue()}}
			for _, whole := range page.Items {
				list.Items = append(list.Items, distilledFrom(&whole, distil))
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
			return watch.Filter(stream, func(e watch.Event) (watch.Event, bool) { return distilEvent(e, distil), true }), nil
		},
	}, new(distilled[T]), 0, nil)
	// This fails only once the informer has stopped. The library's own signatures have no types.
	_, _ = v.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { changed() }, DeleteFunc: func(any) { changed() },
		UpdateFunc: func(before, after any) {
			if !reflect.DeepEqual(before.(*distilled[T]).value, after.(*distilled[T]).value) {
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

func distilEvent[T any](e watch.Event, distil func(*unstructured.Unstructured) T) watch.Event {
	whole, ok := e.Object.(*unstructured.Unstructured)
	switch {
	case !ok || e.Type == watch.Error:
	case e.Type == watch.Bookmark: // Its annotations mark the end of the first objects.
		e.Object = &distilled[T]{ObjectMeta: metav1.ObjectMeta{ResourceVersion: whole.GetResourceVersion(), Annotations: whole.GetAnnotations()}}
	default:
		e.Object = distilledFrom(whole, distil)
	}
	return e
}

// Synced reports whether the view has been complete. That of a kind which the cluster lacks is so, and empty.
func (v *View[T]) Synced() bool { return v.informer.HasSynced() || v.absent.Load() }

// Trouble says why the view is not current, or is empty.
func (v *View[T]) Trouble() string { return *cmp.Or(v.trouble.Load(), new("")) }

// Items are in no order. The caller must not change them.
func (v *View[T]) Items() (items []T) {
	for _, object := range v.informer.GetStore().List() {
		items = append(items, object.(*distilled[T]).value)
	}
	return items
}
