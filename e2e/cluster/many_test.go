//go:build e2e

package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/larder/larder/internal/background"
)

// maker fills the API server with the objects of a large cluster, behind which nothing runs.
type maker struct {
	b   *testing.B
	api *dynamic.DynamicClient
}

func newMaker(b *testing.B) maker {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	require.NoError(b, err)
	config.QPS = -1
	api, err := dynamic.NewForConfig(config)
	require.NoError(b, err)
	return maker{b, api}
}

func (m maker) each(count int, build func(i int)) {
	var all background.Group
	all.SetLimit(8)
	for i := 0; i < count && !m.b.Failed(); i++ {
		all.Go(func() { build(i) })
	}
	all.Wait()
}

// create also sets a pod's status, which the API server leaves out of a new one.
func (m maker) create(document string) types.UID {
	object := new(unstructured.Unstructured)
	assert.NoError(m.b, yaml.Unmarshal([]byte(document), object))
	kind, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	resource := m.api.Resource(kind).Namespace(object.GetNamespace())
	created, err := resource.Create(m.b.Context(), object, metav1.CreateOptions{})
	if !assert.NoError(m.b, err) {
		return ""
	}
	if status := object.Object["status"]; status != nil && object.GetKind() == "Pod" {
		created.Object["status"] = status
		_, err = resource.UpdateStatus(m.b.Context(), created, metav1.UpdateOptions{})
		assert.NoError(m.b, err)
	}
	return created.GetUID()
}

func ownedBy(kind, name string, uid types.UID) string {
	const field = "ownerReferences: [{apiVersion: apps/v1, kind: %s, name: %s, uid: %s, controller: true}]"
	return fmt.Sprintf(field, kind, name, uid)
}

// node has as many labels and images as a cloud's.
func (m maker) node(i int) {
	var labels, images strings.Builder
	for j := range 25 {
		fmt.Fprintf(&labels, ", cloud.example.com/label-%d: value-%d", j, i%50)
		fmt.Fprintf(&images, `{names: ["upstream.test/many/%d@sha256:%064d"], sizeBytes: 1000}, `, j, j)
	}
	m.create(fmt.Sprintf(`{apiVersion: v1, kind: Node, status: {images: [%s], conditions: [{type: Ready, status: "True"}]},
metadata: {name: n%d, labels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64, pool: p%d %s}}}`,
		&images, i, i%50, &labels))
}

// agent leaves out one node in a hundred. Its report is dated ahead, since nothing will confirm it.
func (m maker) agent(i int, agents string) {
	if i%100 == 0 {
		return
	}
	m.create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: {nodeName: n%d,
containers: [{name: agent, image: "localhost/larder:test", imagePullPolicy: Never}]},
status: {phase: Running, containerStatuses: [{name: agent, state: {running: {}}}]},
metadata: {namespace: bench, name: agent-%[1]d, labels: {app.kubernetes.io/component: agent}, %s}}`,
		i, ownedBy("DaemonSet", "larder-agent", types.UID(agents))))
	m.create(fmt.Sprintf(`{apiVersion: larder.dev/v1alpha1, kind: NodeMirror, metadata: {name: n%d}, report: {state: Proven,
confirmed: "2100-01-01T00:00:00Z", fromAgent: true,
registries: [upstream.test, a.test, b.test, c.test, d.test, e.test, f.test, g.test, h.test]}}`, i))
}

// workload has a sidecar injected into its pods.
func (m maker) workload(i int) {
	app := fmt.Sprintf(`{name: app, image: "upstream.test/many/%d:v1"}`, i%manyImages)
	spec := fmt.Sprintf(`spec: {replicas: %d, selector: {matchLabels: {app: d%d}},
template: {metadata: {labels: {app: d%[2]d}}, spec: {nodeSelector: {pool: p%d}, containers: [%s]}}}`, podsEach, i, i%50, app)
	name := fmt.Sprint("d", i)
	top := m.create(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: many, name: %s}, %s}`,
		name, spec))
	set := m.create(fmt.Sprintf(`{apiVersion: apps/v1, kind: ReplicaSet, %s, metadata: {namespace: many, name: %s, %s,
annotations: {deployment.kubernetes.io/revision: "1"}}}`, spec, name, ownedBy("Deployment", name, top)))
	for j := range podsEach {
		m.create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: many, name: %s-%d, %s},
spec: {nodeName: n%d, containers: [%s, {name: proxy, image: "upstream.test/proxy:v1"}]}}`,
			name, j, ownedBy("ReplicaSet", name, set), i, app))
	}
}
