// Package k8s is the little of a Kubernetes client that Larder needs. It is built on the
// dynamic client, since the typed ones would cost every mirror their memory, in a cluster or not.
package k8s

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	lru "github.com/hashicorp/golang-lru/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/larder/larder/internal/bounded"
)

// Resource is a kind of object in the API.
type Resource = schema.GroupVersionResource

// The resources that more than one package uses.
var (
	Nodes           = Resource{Version: "v1", Resource: "nodes"}
	Pods            = Resource{Version: "v1", Resource: "pods"}
	ConfigMaps      = Resource{Version: "v1", Resource: "configmaps"}
	Secrets         = Resource{Version: "v1", Resource: "secrets"}
	Namespaces      = Resource{Version: "v1", Resource: "namespaces"}
	ServiceAccounts = Resource{Version: "v1", Resource: "serviceaccounts"}
	DaemonSets      = Resource{Group: "apps", Version: "v1", Resource: "daemonsets"}
	Leases          = Resource{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"}
)

const callTimeout = 10 * time.Second

// Client calls the API server.
type Client struct {
	api *dynamic.DynamicClient
	// Namespace is the pod's own, or the kubeconfig's.
	Namespace string
	Log       *slog.Logger

	PullSecrets *Memo[PullSecret]
	events      *lru.Cache[string, time.Time]
}

// The library would log every failed watch, which a View reports once. Its logger
// is a global without a lock, which work queues read too, so it is set before anything runs.
func init() { klog.SetLogger(logr.Discard()) }

// New uses the kubeconfig at path or, with none, the pod's service account. It contacts nobody.
func New(path string, log *slog.Logger) (*Client, error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: path}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("this is not a pod with a service account, so give --kubeconfig")
	}
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	config.QPS = 100
	config.Burst = 200
	config.UserAgent = "larder"

	c := &Client{Log: log, PullSecrets: NewMemo[PullSecret](time.Minute)}
	c.events = bounded.NewLRU[string, time.Time](20_000)
	c.Namespace, _, err = loader.Namespace()
	if err != nil {
		return nil, err
	}
	c.api, err = dynamic.NewForConfig(config)
	return c, err
}

// Decode reads an object into a type with JSON tags.
func Decode[T any](object *unstructured.Unstructured) (value T, err error) {
	content, err := object.MarshalJSON()
	if err == nil {
		err = json.Unmarshal(content, &value)
	}
	return value, err
}

// Get reads one object.
func Get[T any](ctx context.Context, c *Client, r Resource, namespace, name string) (value T, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	object, err := c.api.Resource(r).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return value, err
	}
	return Decode[T](object)
}

// Create makes an object, which must state its kind.
func Create[T any](ctx context.Context, c *Client, r Resource, namespace string, value T) error {
	return create(ctx, c, r, namespace, value, metav1.CreateOptions{})
}

// TryCreate has a cluster-wide object go through admission, and stores nothing.
func (c *Client) TryCreate(ctx context.Context, r Resource, object metav1.PartialObjectMetadata) error {
	return create(ctx, c, r, "", object, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

func create[T any](
	ctx context.Context, c *Client, r Resource, namespace string, value T, options metav1.CreateOptions,
) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&value)
	if err != nil {
		return err
	}
	object := &unstructured.Unstructured{Object: content}
	_, err = c.api.Resource(r).Namespace(namespace).Create(ctx, object, options)
	return err
}

// Delete removes an object, if it is there.
func (c *Client) Delete(ctx context.Context, r Resource, namespace, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := c.api.Resource(r).Namespace(namespace).Delete(ctx, name, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Edit is one step of a JSON patch.
type Edit struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

// Set puts a value at a path.
func Set[T any](path string, value T) Edit {
	content, _ := json.Marshal(value) // Values are plain data.
	return Edit{Op: "add", Path: path, Value: content}
}

// Expect makes the patch fail unless the value is at the path.
func Expect[T any](path string, value T) Edit {
	edit := Set(path, value)
	edit.Op = "test"
	return edit
}

// Patch applies edits to an object, or to its status if they end there.
func (c *Client) Patch(ctx context.Context, r Resource, namespace, name string, edits ...Edit) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var subresource []string
	if edits[len(edits)-1].Path == "/status" {
		subresource = []string{"status"}
	}
	patch, _ := json.Marshal(edits) // As in Set.
	resource := c.api.Resource(r).Namespace(namespace)
	_, err := resource.Patch(ctx, name, types.JSONPatchType, patch, metav1.PatchOptions{}, subresource...)
	return err
}
