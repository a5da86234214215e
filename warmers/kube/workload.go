package kube

import (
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

	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

// workload is what an object asks nodes to pull.
type workload struct {
	object corev1.ObjectReference
	labels labels.Set
	// owner is the built-in workload that made it, and revision its place among that one's, if it is a revision.
	owner    types.UID
	revision int64
	running  bool // it is a revision that has pods, or one of those pods

	images  []mention
	secrets []string
	// account is the service account, and is empty for a custom kind.
	account   string
	placement placement.Pod
	// podSecrets are those of the workload's running pods, once discovery has looked at them.
	podSecrets [][]string
	// prePull is the value of its [prePullAnnotation].
	prePull string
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

// workloadOf returns nil for an object that has ended, or that only repeats another.
func workloadOf(object *unstructured.Unstructured) *workload {
	w := &workload{object: k8s.Reference(object), labels: object.GetLabels()}
	path, builtIn := podSpecs[w.object.APIVersion+" "+w.object.Kind]
	if _, copied := w.labels["olm.copiedFrom"]; copied {
		return nil
	}
	if !builtIn {
		content, _ := object.MarshalJSON() // It came as JSON.
		w.images = mentions(content, nil)
		w.secrets = secretsIn(content)
		w.prePull = object.GetAnnotations()[prePullAnnotation]
		return w
	}

	w.owner = builtInOwner(object)
	if w.owner != "" {
		w.revision = revisionOf(object)
		pods, _, _ := unstructured.NestedInt64(object.Object, "status", "replicas")
		w.running = pods > 0 || w.object.Kind == "Pod"
	}
	switch {
	case w.revision == 0 && ended(object):
		return nil
	case w.owner != "" && w.revision == 0 && !w.running:
		// A CronJob's Job adds no image, but leads from its pods to the CronJob.
		return &workload{object: w.object, owner: w.owner}
	}
	w.readPod(object, path)
	if w.owner == "" && w.object.Kind != "Pod" {
		w.prePull = prePullAnnotationOf(object, path)
	}
	return w
}

// builtInOwner is empty unless a built-in workload controls the object.
func builtInOwner(object *unstructured.Unstructured) types.UID {
	owner := metav1.GetControllerOfNoCopy(object)
	if owner == nil || podSpecs[owner.APIVersion+" "+owner.Kind] == nil {
		return ""
	}
	return owner.UID
}

func (w *workload) readPod(object *unstructured.Unstructured, path []string) {
	spec, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
	content, _ := json.Marshal(spec)
	var pod corev1.PodSpec
	_ = json.Unmarshal(content, &pod) // The API server has validated it.
	w.images = mentions(fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Pod", "spec": %s}`, content), &pod)
	w.secrets = namesOf(pod.ImagePullSecrets)
	w.account = cmp.Or(pod.ServiceAccountName, "default")

	w.placement = placement.Of(pod)
	if w.object.Kind == "DaemonSet" {
		w.placement = placement.OfDaemonSet(pod)
	}
	// Another controller may start its pod anew elsewhere.
	if owner := metav1.GetControllerOfNoCopy(object); w.object.Kind != "Pod" || owner == nil || owner.Kind == "Node" {
		w.placement.OnlyNode = pod.NodeName
	}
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
