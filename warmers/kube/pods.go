package kube

import (
	"fmt"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/internal/bounded"
)

// workloadReader makes workloads of objects. The pods of a workload are watched for what
// admission injects. There may be 150,000, so those that are alike share one small value.
type workloadReader struct {
	pods *lru.Cache[string, *workload]
}

func newWorkloadReader() workloadReader {
	return workloadReader{pods: bounded.NewLRU[string, *workload](20_000)}
}

func (r workloadReader) read(object *unstructured.Unstructured) *workload {
	owner := builtInOwner(object)
	if owner == "" || object.GetAPIVersion() != "v1" || ended(object) {
		return workloadOf(object)
	}
	key := string(owner) + injectableIn(object)
	if pod, known := r.pods.Get(key); known {
		return pod
	}
	pod := workloadOf(object)
	if pod != nil {
		tolerations := pod.placement.Tolerations
		kind := corev1.ObjectReference{Kind: "Pod"}
		pod = &workload{object: kind, owner: owner, running: true, images: pod.images, secrets: pod.secrets}
		pod.placement.Tolerations = tolerations
	}
	r.pods.Add(key, pod)
	return pod
}

// injectableIn spells out the parts of a pod that matter here, and that admission may change.
func injectableIn(pod *unstructured.Unstructured) string {
	var key strings.Builder
	for _, field := range []string{"containers", "initContainers", "imagePullSecrets", "tolerations"} {
		value, _, _ := unstructured.NestedFieldNoCopy(pod.Object, "spec", field)
		// The library's own values have no types.
		items, _ := value.([]any)
		for _, item := range items {
			fields, _ := item.(map[string]any)
			fmt.Fprintln(&key, fields["name"], fields["image"], fields["key"], fields["value"], fields["effect"])
		}
	}
	return key.String()
}

// rememberPods gives a workload without pods, such as a CronJob between runs, what admission added to its last ones.
func (c *Controller) rememberPods(roots []*workload, children map[types.UID][]*workload) {
	remembered := map[types.UID][]*workload{}
	for _, root := range roots {
		uid := root.object.UID
		pods := slices.DeleteFunc(slices.Clone(children[uid]), func(w *workload) bool { return w.object.Kind != "Pod" })
		if len(pods) > 0 {
			remembered[uid] = pods
			continue
		}
		remembered[uid] = c.lastPods[uid]
		for _, pod := range c.lastPods[uid] {
			children[uid] = append(children[uid], addedTo(root, pod))
		}
	}
	c.lastPods = remembered
}

// addedTo is a pod without the images that came from a template, which may have changed since.
func addedTo(root, pod *workload) *workload {
	added := *pod
	added.images = slices.DeleteFunc(slices.Clone(pod.images), func(ofPod mention) bool {
		replaces := func(m mention) bool { return m.where == ofPod.where && !m.rewrittenAs(ofPod) }
		return slices.ContainsFunc(root.images, replaces)
	})
	return &added
}

// asAdmitted is a workload with the secrets and tolerations that its pods have been given. An
// image that they have under another name is marked as unused.
func asAdmitted(w *workload, children []*workload) *workload {
	admitted := *w
	admitted.images = slices.Clone(w.images)
	admitted.placement.Tolerations = slices.Clone(w.placement.Tolerations)
	var running []mention
	for _, pod := range children {
		if pod.object.Kind != "Pod" {
			continue
		}
		running = append(running, pod.images...)
		admitted.podSecrets = append(admitted.podSecrets, pod.secrets)
		for _, toleration := range pod.placement.Tolerations {
			if !slices.Contains(admitted.placement.Tolerations, toleration) {
				admitted.placement.Tolerations = append(admitted.placement.Tolerations, toleration)
			}
		}
	}
	for i, m := range admitted.images {
		isSame := func(ofPod mention) bool { return ofPod.Reference == m.Reference }
		admitted.images[i].unused = !slices.ContainsFunc(running, isSame) && slices.ContainsFunc(running, m.rewrittenAs)
	}
	return &admitted
}

// rewrittenAs reports whether a pod's image is this one in another registry, or with a digest added.
func (m mention) rewrittenAs(ofPod mention) bool {
	_, name, _ := strings.Cut(m.Reference, "/")
	withoutDigest, _, _ := strings.Cut(ofPod.Reference, "@")
	sameName := strings.HasSuffix(ofPod.Reference, "/"+name) || strings.HasSuffix(withoutDigest, "/"+name)
	return ofPod.where == m.where && sameName
}
