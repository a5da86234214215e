package placement

import (
	"maps"
	"slices"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/larder/larder/registry/oci"
)

// NameField stands among a node's labels for its name, as it does in an affinity.
const NameField = "metadata.name"

// Terms are a pod's node selector and required affinity, of which a node must meet one. With none, any node will do.
type Terms [][]corev1.NodeSelectorRequirement

// TermsOf reads a pod's terms.
func TermsOf(pod corev1.PodSpec) (p Terms) {
	var always []corev1.NodeSelectorRequirement
	is := func(key, value string) {
		always = append(always, corev1.NodeSelectorRequirement{
			Key:      key,
			Operator: corev1.NodeSelectorOpIn,
			Values:   []string{value},
		})
	}
	for _, key := range slices.Sorted(maps.Keys(pod.NodeSelector)) {
		is(key, pod.NodeSelector[key])
	}
	if pod.OS != nil {
		is(corev1.LabelOSStable, string(pod.OS.Name))
	}
	for _, term := range requiredTerms(pod.Affinity) {
		p = append(p, slices.Concat(always, term.MatchExpressions, term.MatchFields))
	}
	if len(p) == 0 && len(always) > 0 {
		return Terms{always}
	}
	return p
}

func requiredTerms(affinity *corev1.Affinity) []corev1.NodeSelectorTerm {
	if affinity == nil || affinity.NodeAffinity == nil {
		return nil
	}
	required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil {
		return nil
	}
	return required.NodeSelectorTerms
}

// admits reports whether a node's labels meet the terms. Of an imagined node, only the platform is known.
func (p Terms) admits(node labels.Set, imagined bool) bool {
	fails := func(r corev1.NodeSelectorRequirement) bool {
		value, has := node[strings.Replace(r.Key, "beta.kubernetes.io/", "kubernetes.io/", 1)]
		if !has {
			value, has = node[r.Key]
		}
		switch {
		case imagined && !has:
			return false
		case r.Operator == corev1.NodeSelectorOpIn, r.Operator == corev1.NodeSelectorOpNotIn:
			return (has && slices.Contains(r.Values, value)) == (r.Operator == corev1.NodeSelectorOpNotIn)
		}
		return has == (r.Operator == corev1.NodeSelectorOpDoesNotExist) // Gt and Lt count as met.
	}
	met := func(term []corev1.NodeSelectorRequirement) bool { return !slices.ContainsFunc(term, fails) }
	return len(p) == 0 || slices.ContainsFunc(p, met)
}

// named gives the values that the terms ask of a label.
func (p Terms) named(key string) (values []string) {
	for _, r := range slices.Concat(p...) {
		if r.Key == key && r.Operator == corev1.NodeSelectorOpIn {
			values = append(values, r.Values...)
		}
	}
	return values
}

// PlatformOf reads a node's platform from its labels.
func PlatformOf(node labels.Set) oci.Platform {
	return oci.PlatformOf(v1.Platform{OS: node[corev1.LabelOSStable], Architecture: node[corev1.LabelArchStable]})
}

// Pools are the labels of the nodes, by their platform. A search can then pass over a platform that it has found.
type Pools map[oci.Platform][]labels.Set

// Add puts a node into its pool.
func (p Pools) Add(node labels.Set) {
	platform := PlatformOf(node)
	p[platform] = append(p[platform], node)
}

// Platforms are the configured ones and the nodes' that a pod could run on. If that is
// none, as for a node pool that is scaled to zero, they are those that it asks for.
func (p Terms) Platforms(configured []oci.Platform, pools Pools) (names []string) {
	if len(configured) == 0 {
		return []string{"all"}
	}
	for _, platform := range configured {
		node := labels.Set{corev1.LabelOSStable: platform.OS, corev1.LabelArchStable: platform.Architecture}
		if p.admits(node, true) {
			names = append(names, platform.String())
		}
	}
	for platform, nodes := range pools {
		if platform.Real() && !slices.Contains(names, platform.String()) && p.admitsAny(nodes) {
			names = append(names, platform.String())
		}
	}
	if len(names) == 0 {
		system := append(p.named(corev1.LabelOSStable), configured[0].OS)[0]
		architecture := append(p.named(corev1.LabelArchStable), configured[0].Architecture)[0]
		names = []string{system + "/" + architecture}
		if _, err := oci.ParsePlatforms(names); err != nil {
			names = []string{configured[0].String()}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Certain reports whether the pod's platforms are more than a guess.
func (p Terms) Certain(pools Pools) bool {
	return len(p.named(corev1.LabelArchStable)) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(pools)), p.admitsAny)
}

func (p Terms) admitsAny(nodes []labels.Set) bool {
	return slices.ContainsFunc(nodes, func(node labels.Set) bool { return p.admits(node, false) })
}
