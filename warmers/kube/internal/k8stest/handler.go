package k8stest

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// route captures the namespace, the resource, the name and the status subresource.
var route = regexp.MustCompile(`^/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(/status)?$`)

// query selects objects of one resource. An empty namespace, name or selector takes in all.
type query struct {
	key      key
	selector labels.Selector
}

func (q query) matches(k key, object *unstructured.Unstructured) bool {
	return object != nil && k.resource == q.key.resource &&
		(q.key.namespace == "" || q.key.namespace == k.namespace) &&
		(q.key.name == "" || q.key.name == k.name) &&
		(q.selector == nil || q.selector.Matches(labels.Set(object.GetLabels())))
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	parts := route.FindStringSubmatch(r.URL.Path)
	body, err := io.ReadAll(r.Body)
	if parts == nil || err != nil {
		refuse(w, key{}, http.StatusBadRequest)
		return
	}

	k := key{namespace: parts[1], resource: parts[2], name: parts[3]}
	if status := s.awaitFault(r, k.resource); status != 0 {
		refuse(w, k, status)
		return
	}

	switch {
	case r.URL.Query().Has("dryRun"):
		s.dryRun(w, body)
	case r.Method == http.MethodPost:
		s.create(w, k, body)
	case r.Method == http.MethodPatch:
		s.patch(w, k, body, parts[4] != "")
	case r.Method == http.MethodDelete:
		s.delete(w, k)
	case r.Method != http.MethodGet:
		refuse(w, k, http.StatusMethodNotAllowed)
	case k.name != "":
		s.get(w, k)
	default:
		s.listOrWatch(w, r, k)
	}
}

// awaitFault counts a request, holds it while its resource hangs, and returns the status of any other fault.
func (s *Server) awaitFault(r *http.Request, resource string) int {
	s.mu.Lock()
	s.requests[r.Method+" "+resource]++
	s.mu.Unlock()
	for {
		s.mu.Lock()
		fault, changed := s.faults[resource], s.changed
		s.mu.Unlock()
		if fault != Hang {
			return int(fault)
		}
		if !s.await(r, changed) {
			return http.StatusServiceUnavailable
		}
	}
}

// await reports whether a change came before the request or the server ended.
func (s *Server) await(r *http.Request, changed <-chan struct{}) bool {
	select {
	case <-changed:
		return true
	case <-r.Context().Done():
	case <-s.stopped:
	}
	return false
}

func send[T any](w http.ResponseWriter, value T) {
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has gone.
}

func refuse(w http.ResponseWriter, k key, code int) {
	resource := schema.GroupResource{Resource: k.resource}
	// The verb makes a conflict read as AlreadyExists.
	err := apierrors.NewGenericServerResponse(code, http.MethodPost, resource, k.name, http.StatusText(code), 0, false)
	status := err.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	w.WriteHeader(code)
	send(w, status)
}

func (s *Server) get(w http.ResponseWriter, k key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.objects[k] == nil {
		refuse(w, k, http.StatusNotFound)
		return
	}
	send(w, s.objects[k])
}

func (s *Server) create(w http.ResponseWriter, k key, body []byte) {
	object := new(unstructured.Unstructured)
	if object.UnmarshalJSON(body) != nil {
		refuse(w, k, http.StatusBadRequest)
		return
	}
	object.SetNamespace(k.namespace)
	k.name = object.GetName()

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.objects[k] != nil {
		refuse(w, k, http.StatusConflict)
		return
	}
	s.put(k, object)
	w.WriteHeader(http.StatusCreated)
	send(w, object)
}

func (s *Server) delete(w http.ResponseWriter, k key) {
	if !s.remove(k) {
		refuse(w, k, http.StatusNotFound)
		return
	}
	send(w, metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusSuccess})
}

func (s *Server) dryRun(w http.ResponseWriter, body []byte) {
	denial := s.denial.Load()
	if denial == nil {
		send(w, json.RawMessage(body))
		return
	}
	w.WriteHeader(http.StatusForbidden)
	status := metav1.Status{Status: metav1.StatusFailure, Code: http.StatusForbidden, Message: *denial}
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	send(w, status)
}

// patch changes only the status through the subresource, and only the rest without it.
func (s *Server) patch(w http.ResponseWriter, k key, body []byte, toStatus bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.objects[k]
	if old == nil {
		refuse(w, k, http.StatusNotFound)
		return
	}
	patched, err := applyPatch(old, body)
	if err != nil {
		refuse(w, k, http.StatusUnprocessableEntity)
		return
	}

	object, statusFrom := patched, old
	if toStatus {
		object, statusFrom = old.DeepCopy(), patched
	}
	copyStatus(object, statusFrom)
	s.put(k, object)
	send(w, object)
}

func applyPatch(object *unstructured.Unstructured, body []byte) (*unstructured.Unstructured, error) {
	patch, err := jsonpatch.DecodePatch(body)
	if err != nil {
		return nil, err
	}
	content, _ := object.MarshalJSON() // It came as JSON.
	content, err = patch.Apply(content)
	if err != nil {
		return nil, err
	}
	patched := new(unstructured.Unstructured)
	return patched, patched.UnmarshalJSON(content)
}

func (s *Server) listOrWatch(w http.ResponseWriter, r *http.Request, k key) {
	options := r.URL.Query()
	k.name = strings.TrimPrefix(options.Get("fieldSelector"), "metadata.name=")
	selector, err := labels.Parse(options.Get("labelSelector"))
	if err != nil {
		refuse(w, k, http.StatusBadRequest)
		return
	}
	q := query{key: k, selector: selector}

	s.mu.Lock()
	objects := s.matching(q)
	version := len(s.history)
	noWatchLists := s.noWatchLists
	s.mu.Unlock()

	switch {
	case !options.Has("watch"):
		send(w, pageOf(objects, version, number(options.Get("continue")), number(options.Get("limit"))))
	case !options.Has("sendInitialEvents"):
		s.watch(w, r, q, number(options.Get("resourceVersion")))
	case noWatchLists:
		refuse(w, k, http.StatusUnprocessableEntity)
	default:
		sendInitialEvents(w, objects, version)
		s.watch(w, r, q, version)
	}
}

// number takes a missing parameter as 0.
func number(parameter string) int {
	n, _ := strconv.Atoi(parameter)
	return n
}

func pageOf(objects []*unstructured.Unstructured, version, start, limit int) *unstructured.UnstructuredList {
	page := new(unstructured.UnstructuredList)
	page.SetAPIVersion("v1")
	page.SetKind("List")
	page.SetResourceVersion(strconv.Itoa(version))
	objects = objects[min(start, len(objects)):]
	if limit > 0 && len(objects) > limit {
		objects = objects[:limit]
		page.SetContinue(strconv.Itoa(start + limit))
	}
	for _, object := range objects {
		page.Items = append(page.Items, *object)
	}
	return page
}

type watchEvent struct {
	Type   watch.EventType            `json:"type"`
	Object *unstructured.Unstructured `json:"object"`
}

func sendInitialEvents(w http.ResponseWriter, objects []*unstructured.Unstructured, version int) {
	for _, object := range objects {
		send(w, watchEvent{watch.Added, object})
	}
	bookmark := new(unstructured.Unstructured)
	bookmark.SetAPIVersion("v1")
	bookmark.SetKind("Bookmark")
	bookmark.SetResourceVersion(strconv.Itoa(version))
	bookmark.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	send(w, watchEvent{watch.Bookmark, bookmark})
}

// watch streams the changes after a version, until the resource is broken.
func (s *Server) watch(w http.ResponseWriter, r *http.Request, q query, version int) {
	for {
		s.mu.Lock()
		changes := s.history[version:]
		broken := s.faults[q.key.resource] != 0
		changed := s.changed
		s.mu.Unlock()
		if broken {
			return
		}

		for _, c := range changes {
			was, is := q.matches(c.key, c.before), q.matches(c.key, c.after)
			switch {
			case was && is:
				send(w, watchEvent{watch.Modified, c.after})
			case is:
				send(w, watchEvent{watch.Added, c.after})
			case was:
				send(w, watchEvent{watch.Deleted, c.before})
			}
		}
		version += len(changes)
		if http.NewResponseController(w).Flush() != nil || !s.await(r, changed) {
			return
		}
	}
}
