package kube

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/internal/bounded"
)

// workloadReader makes workloads of objects. The pods of a workload are watched for the images that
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
	key := string(owner) + imagesAndSecretsOf(object)
	if pod, known := r.pods.Get(key); known {
		return pod
	}
	pod := workloadOf(object)
	if pod != nil {
		kind := corev1.ObjectReference{Kind: "Pod"}
		pod = &workload{object: kind, owner: owner, running: true, images: pod.images, secrets: pod.secrets}
	}
	r.pods.Add(key, pod)
	return pod
}

func imagesAndSecretsOf(pod *unstructured.Unstructured) string {
	var key strings.Builder
	for _, field := range []string{"containers", "initContainers", "imagePullSecrets"} {
		value, _, _ := unstructured.NestedFieldNoCopy(pod.Object, "spec", field)
		// The library's own values have no types.
		items, _ := value.([]any)
		for _, item := range items {
			fields, _ := item.(map[string]any)
			fmt.Fprintln(&key, fields["name"], fields["image"])
		}
	}
	return key.String()
}

// workloadsAndRevisions returns the workloads that no other has made, in a fixed order, and the revisions and pods of each.
func (c *Controller) workloadsAndRevisions() (tops []*workload, revisions map[types.UID][]*workload) {
	owned := map[*workload]bool{}
	ownerOf := map[types.UID]types.UID{}
	for _, view := range c.views.workloads {
		for _, w := range view.Items() {
			switch {
			case w == nil:
			case w.owner == "":
				tops = append(tops, w)
			default:
				owned[w] = true
				ownerOf[w.object.UID] = w.owner
			}
		}
	}
	revisions = map[types.UID][]*workload{}
	for w := range owned {
		top := cmp.Or(ownerOf[w.owner], w.owner)
		revisions[top] = append(revisions[top], w)
	}
	slices.SortFunc(tops, func(a, b *workload) int {
		return cmp.Or(
			cmp.Compare(a.object.Namespace, b.object.Namespace),
			cmp.Compare(a.object.Name, b.object.Name),
			cmp.Compare(a.object.UID, b.object.UID),
		)
	})
	return tops, revisions
}

// earlier gives what a workload's pods, its revisions that still run, and its last two add to it.
func earlier(w *workload, revisions []*workload) (added []*workload) {
	slices.SortFunc(revisions, func(a, b *workload) int {
		return cmp.Or(cmp.Compare(b.revision, a.revision), slices.Compare(a.secrets, b.secrets))
	})
	seen := map[string]bool{}
	for _, m := range w.images {
		seen[m.Reference] = !m.inferred
	}
	for _, running := range []bool{true, false} {
		for i, r := range revisions {
			if r.running != running || !running && i >= 2 {
				continue
			}
			if old := revised(w, r, seen); len(old.images) > 0 {
				added = append(added, old)
			}
		}
	}
	return added
}

// revised is w as the revision or pod r has it, with only the images that have not been seen. It marks those as seen.
func revised(w, r *workload, seen map[string]bool) *workload {
	old := *w
	old.images = nil
	if r.object.Kind != "Pod" {
		old.secrets = r.secrets
		old.account = r.account
		old.placement.Terms = r.placement.Terms
	} else if len(r.secrets) > 0 { // Admission may have injected these too.
		old.secrets = r.secrets
	}
	for _, m := range r.images {
		if seen[m.Reference] || m.inferred {
			continue
		}
		seen[m.Reference] = true
		if !r.running {
			m.previous = true
			m.where = "the previous revision's " + m.where
		}
		old.images = append(old.images, m)
	}
	return &old
}
