package kube

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
	"github.com/larder/larder/warmers/preflight"
)

// workload is what an object asks nodes to pull.
type workload struct {
	object corev1.ObjectReference
	labels labels.Set
	// owner is the built-in workload that made it, and revision its place among that one's, if it is a revision.
	owner    types.UID
	revision int64
	running  bool // it is a revision that has pods, or one of those pods

	images    []mention
	secrets   []string
	account   string
	placement placement.Terms
}

// mention is an image, and where in a workload it stands.
type mention struct {
	imagelist.Image
	where    string
	inferred bool
}

func apps(resource string) k8s.Resource {
	return k8s.Resource{Group: "apps", Version: "v1", Resource: resource}
}
func batch(resource string) k8s.Resource {
	return k8s.Resource{Group: "batch", Version: "v1", Resource: resource}
}

var (
	builtInWorkloads = []k8s.Resource{
		apps("deployments"), apps("statefulsets"), apps("daemonsets"), apps("replicasets"), apps("controllerrevisions"),
		batch("jobs"), batch("cronjobs"), k8s.Pods,
	}
	inTemplate = []string{"spec", "template", "spec"}
	// podSpecs says where each built-in kind has its pod.
	podSpecs = map[string][]string{
		"v1 Pod":                     {"spec"},
		"apps/v1 Deployment":         inTemplate,
		"apps/v1 StatefulSet":        inTemplate,
		"apps/v1 DaemonSet":          inTemplate,
		"apps/v1 ReplicaSet":         inTemplate,
		"apps/v1 ControllerRevision": append([]string{"data"}, inTemplate...),
		"batch/v1 Job":               inTemplate,
		"batch/v1 CronJob":           append([]string{"spec", "jobTemplate"}, inTemplate...),
	}
)

// workloadOf has no images for an object that has ended, or that only repeats what its owner says.
func workloadOf(object *unstructured.Unstructured) workload {
	w := workload{object: k8s.Reference(object), labels: object.GetLabels()}
	path, builtIn := podSpecs[w.object.APIVersion+" "+w.object.Kind]
	owner := metav1.GetControllerOf(object)
	if builtIn && owner != nil && podSpecs[owner.APIVersion+" "+owner.Kind] != nil {
		w.owner = owner.UID
		w.revision = revisionOf(object)
		pods, _, _ := unstructured.NestedInt64(object.Object, "status", "replicas")
		w.running = pods > 0 || w.object.Kind == "Pod" && (owner.Kind == "StatefulSet" || owner.Kind == "DaemonSet")
	}

	_, copied := w.labels["olm.copiedFrom"]
	repeatsOwner := w.owner != "" && w.revision == 0 && !w.running
	finished := w.owner == "" && builtIn && ended(object)
	if copied || repeatsOwner || finished {
		return workload{}
	}

	var content []byte
	if !builtIn {
		content, _ = object.MarshalJSON() // It came as JSON.
		w.images = mentions(content, nil)
		w.secrets = secretsIn(content)
		return w
	}
	spec, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
	content, _ = json.Marshal(spec)
	var pod corev1.PodSpec
	_ = json.Unmarshal(content, &pod) // The API server has validated it.
	w.images = mentions(fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Pod", "spec": %s}`, content), &pod)
	w.secrets = namesOf(pod.ImagePullSecrets)
	w.account = cmp.Or(pod.ServiceAccountName, "default")
	w.placement = placement.TermsOf(pod)
	if w.owner != "" && w.object.Kind == "Pod" { // There may be one on every node, so little of it is kept.
		w = workload{object: corev1.ObjectReference{Kind: "Pod"}, owner: w.owner, running: true, images: w.images}
	}
	return w
}

var secretsField = regexp.MustCompile(`"imagePullSecrets":(\[[^\]]*\])`)

// secretsIn gathers the pull secrets of the pods that a custom object describes, at whatever depth.
func secretsIn(compactJSON []byte) (names []string) {
	for _, field := range secretsField.FindAllSubmatch(compactJSON, -1) {
		var secrets []corev1.LocalObjectReference
		_ = json.Unmarshal(field[1], &secrets) // Another shape names none.
		names = append(names, namesOf(secrets)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func revisionOf(object *unstructured.Unstructured) (revision int64) {
	if object.GetKind() == "ReplicaSet" {
		revision, _ = strconv.ParseInt(object.GetAnnotations()["deployment.kubernetes.io/revision"], 10, 64)
	} else {
		revision, _, _ = unstructured.NestedInt64(object.Object, "revision")
	}
	return revision
}

func ended(object *unstructured.Unstructured) bool {
	switch object.GetKind() {
	case "Pod":
		phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
		return phase == string(corev1.PodSucceeded) || phase == string(corev1.PodFailed)
	case "Job":
		job, _ := k8s.Decode[struct {
			Status struct{ Conditions []metav1.Condition }
		}](object)
		conditions := job.Status.Conditions
		return meta.IsStatusConditionTrue(conditions, "Complete") || meta.IsStatusConditionTrue(conditions, "Failed")
	case "ReplicaSet": // Another controller's old revision.
		replicas, _, _ := unstructured.NestedInt64(object.Object, "spec", "replicas")
		return replicas == 0 && metav1.GetControllerOf(object) != nil
	}
	return object.GetKind() == "ControllerRevision"
}

func mentions(object []byte, pod *corev1.PodSpec) (found []mention) {
	var list imagelist.List
	_ = list.Read("", bytes.NewReader(object)) // It is JSON, and smaller than the limit.
	images, _ := preflight.Pulled(&list)
	for _, image := range images {
		m := mention{Image: imagelist.Image{Reference: image.Reference, Invalid: image.Invalid}, where: "image"}
		m.inferred = !slices.ContainsFunc(image.Sources, func(s imagelist.Source) bool { return !s.Inferred })
		if name := containerWith(pod, image); name != "" {
			m.where = fmt.Sprintf("container %q", name)
		} else if m.inferred {
			m.where = "what looks like an image"
		}
		found = append(found, m)
	}
	return found
}

func containerWith(pod *corev1.PodSpec, image imagelist.Image) string {
	if pod == nil {
		return ""
	}
	for _, container := range slices.Concat(pod.Containers, pod.InitContainers) {
		ref, _ := oci.ParseReference(container.Image)
		if ref.String() == image.Reference || container.Image == image.Reference {
			return container.Name
		}
	}
	return ""
}

func (m mention) explain(r preflight.Result) string {
	return fmt.Sprintf("%s: %s: %s: %s", m.where, m.Reference, r.Verdict, r.Detail)
}
