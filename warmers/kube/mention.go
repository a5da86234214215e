package kube

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

// mention is an image, and where in a workload it stands.
type mention struct {
	imagelist.Image
	where    string
	inferred bool
	// spelled is the reference as a container has it.
	spelled string
	// ephemeral is set if only a debug container names it.
	ephemeral bool
	// unused is set if no pod pulls it: only a previous revision names it, or admission rewrites it.
	unused bool
	// namesMirror is set if the workload pulls it by the mirror's own name, which needs no set-up of nodes.
	namesMirror bool
}

func mentions(object []byte, pod *corev1.PodSpec) (found []mention) {
	var list imagelist.List
	_ = list.Read("", bytes.NewReader(object)) // It is JSON, and smaller than the limit.
	images, _ := preflight.Pulled(&list)
	for _, image := range images {
		m := mention{Image: imagelist.Image{Reference: image.Reference, Invalid: image.Invalid}, where: "image"}
		m.inferred = !slices.ContainsFunc(image.Sources, func(s imagelist.Source) bool { return !s.Inferred })
		if m.inferred {
			m.where = "what looks like an image"
		}
		if pod != nil {
			m.locateIn(pod)
		}
		found = append(found, m)
	}
	return found
}

// locateIn names the first container that has the image.
func (m *mention) locateIn(pod *corev1.PodSpec) {
	isThis := func(image string) bool {
		ref, _ := oci.ParseReference(image)
		return ref.String() == m.Reference || image == m.Reference
	}
	for _, container := range slices.Concat(pod.Containers, pod.InitContainers) {
		if isThis(container.Image) {
			m.where = fmt.Sprintf("container %q", container.Name)
			m.spelled = container.Image
			return
		}
	}
	for _, container := range pod.EphemeralContainers {
		if isThis(container.Image) {
			m.where = fmt.Sprintf("ephemeral container %q", container.Name)
			m.ephemeral = true
			return
		}
	}
}

// registryOnNode is the name under which the runtime looks for a mirror. Unlike Larder, it does not
// take registry-1.docker.io, or a host in capitals, for the usual name.
func (m mention) registryOnNode() string {
	name, err := reference.ParseNormalizedNamed(cmp.Or(m.spelled, m.Reference))
	if err != nil {
		return ""
	}
	return reference.Domain(name)
}

func (m mention) explain(r preflight.Result) string {
	return fmt.Sprintf("%s: %s: %s: %s", m.where, m.Reference, r.Verdict, r.Detail)
}
