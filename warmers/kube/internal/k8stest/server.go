// Package k8stest is a fake Kubernetes API server for tests. It lists, watches, gets, creates and
// patches objects of any kind over loopback, and fails on demand. It validates and defaults nothing.
//
// A resource is named by its plural alone, such as "pods".
package k8stest

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/larder/larder/internal/rig"
)

// Namespace is the namespace of the server's kubeconfig.
const Namespace = "larder"

const kubeconfig = `
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: %q}}]
contexts: [{name: test, context: {cluster: test, namespace: %s}}]
`

// Fault is a way in which every request for a resource fails.
type Fault int

// The faults. All but Hang are the status of the answer.
const (
	Hang         Fault = -1
	Unauthorized Fault = http.StatusUnauthorized
	Forbidden    Fault = http.StatusForbidden
	Absent       Fault = http.StatusNotFound
	Unavailable  Fault = http.StatusServiceUnavailable
)

// Server is a running API server.
type Server struct {
	// Kubeconfig is the path of a file that leads to the server.
	Kubeconfig string

	t       testing.TB
	stopped chan struct{}
	denial  atomic.Pointer[string]

	mu           sync.Mutex
	objects      map[key]*unstructured.Unstructured // replaced, never changed in place
	history      []change                           // its length is the current resource version
	faults       map[string]Fault
	requests     map[string]int
	noWatchLists bool
	changed      chan struct{} // closed and replaced when an object or a fault changes
}

type key struct{ resource, namespace, name string }

// change has no before for a new object, and no after for a deleted one.
type change struct {
	key           key
	before, after *unstructured.Unstructured
}

// New starts an empty server that ends with the test.
func New(t testing.TB) *Server {
	s := &Server{
		t:        t,
		stopped:  make(chan struct{}),
		objects:  map[key]*unstructured.Unstructured{},
		history:  []change{{}}, // To a client, version 0 means "any".
		faults:   map[string]Fault{},
		requests: map[string]int{},
		changed:  make(chan struct{}),
	}
	server := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(func() {
		close(s.stopped)
		server.Close()
	})
	s.Kubeconfig = rig.File(t, fmt.Sprintf(kubeconfig, server.URL, Namespace))
	return s
}

// Apply creates or replaces the object in a YAML document, and returns its UID.
// An object keeps its status, unless the document has one.
func (s *Server) Apply(document string) types.UID {
	s.t.Helper()
	content, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(document, "\t", "  ")))
	require.NoError(s.t, err)
	object := new(unstructured.Unstructured)
	require.NoError(s.t, object.UnmarshalJSON(content))
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	k := key{resource.Resource, object.GetNamespace(), object.GetName()}

	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.objects[k]; old != nil && object.Object["status"] == nil {
		copyStatus(object, old)
	}
	s.put(k, object)
	return object.GetUID()
}

// Delete removes an object, which must exist.
func (s *Server) Delete(resource, namespace, name string) {
	s.t.Helper()
	require.True(s.t, s.remove(key{resource, namespace, name}), "there is no %s %s", resource, name)
}

func (s *Server) remove(k key) (existed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.objects[k] == nil {
		return false
	}
	last := s.objects[k].DeepCopy()
	last.SetResourceVersion(strconv.Itoa(len(s.history) + 1))
	delete(s.objects, k)
	s.history = append(s.history, change{key: k, before: last})
	s.notify()
	return true
}

// Break makes a resource fail, and ends its open watches, until lift is called.
func (s *Server) Break(resource string, fault Fault) (lift func()) {
	s.setFault(resource, fault)
	return func() { s.setFault(resource, 0) }
}

// DenyDryRuns has each dry run fail with a message, as a webhook would.
func (s *Server) DenyDryRuns(message string) { s.denial.Store(&message) }

// RefuseWatchLists makes the server one of those that cannot stream a list, so that clients ask for pages.
func (s *Server) RefuseWatchLists() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noWatchLists = true
}

// Count returns the number of requests so far with a method, for a resource.
func (s *Server) Count(method, resource string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[method+" "+resource]
}

// List decodes the objects of a resource, in the order of their namespaces and names.
func List[T any](s *Server, resource string) []T {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	var values []T
	for _, object := range s.matching(query{key: key{resource: resource}}) {
		values = append(values, decode[T](s.t, object))
	}
	return values
}

// Get decodes one object. It returns the zero value if there is none.
func Get[T any](s *Server, resource, namespace, name string) (value T) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if object := s.objects[key{resource, namespace, name}]; object != nil {
		return decode[T](s.t, object)
	}
	return value
}

// Events returns the messages of the Events with a reason about the objects with a name.
func (s *Server) Events(name, reason string) []string {
	var messages []string
	for _, event := range List[corev1.Event](s, "events") {
		if event.InvolvedObject.Name == name && event.Reason == reason {
			messages = append(messages, event.Message)
		}
	}
	return messages
}

// AwaitEvent waits until [Server.Events] has some, and returns their messages as lines.
func (s *Server) AwaitEvent(name, reason string) string {
	s.t.Helper()
	rig.Eventually(s.t, name+" has the Event "+reason, func() bool { return len(s.Events(name, reason)) > 0 })
	return strings.Join(s.Events(name, reason), "\n")
}

func decode[T any](t testing.TB, object *unstructured.Unstructured) (value T) {
	content, err := object.MarshalJSON()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(content, &value))
	return value
}

func (s *Server) setFault(resource string, fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[resource] = fault
	s.notify()
}

func copyStatus(to, from *unstructured.Unstructured) {
	delete(to.Object, "status")
	if status, ok := from.Object["status"]; ok {
		to.Object["status"] = status
	}
}

// put stores an object with the metadata that a server sets. The caller holds s.mu.
func (s *Server) put(k key, object *unstructured.Unstructured) {
	version := len(s.history) + 1
	object.SetResourceVersion(strconv.Itoa(version))
	object.SetUID(types.UID(fmt.Sprintf("uid-%06d", version)))
	object.SetGeneration(1)

	old := s.objects[k]
	if old != nil {
		object.SetUID(old.GetUID())
		object.SetGeneration(old.GetGeneration())
		if !reflect.DeepEqual(old.Object["spec"], object.Object["spec"]) {
			object.SetGeneration(old.GetGeneration() + 1)
		}
	}

	s.objects[k] = object
	s.history = append(s.history, change{key: k, before: old, after: object})
	s.notify()
}

// matching returns the objects of a query in a fixed order. The caller holds s.mu.
func (s *Server) matching(q query) []*unstructured.Unstructured {
	byName := func(a, b key) int { return strings.Compare(a.namespace+"/"+a.name, b.namespace+"/"+b.name) }
	var objects []*unstructured.Unstructured
	for _, k := range slices.SortedFunc(maps.Keys(s.objects), byName) {
		if q.matches(k, s.objects[k]) {
			objects = append(objects, s.objects[k])
		}
	}
	return objects
}

// notify wakes the requests that wait. The caller holds s.mu.
func (s *Server) notify() {
	close(s.changed)
	s.changed = make(chan struct{})
}
