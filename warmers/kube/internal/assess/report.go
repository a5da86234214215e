package assess

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

// Builder adds up a report.
type Builder struct {
	report coverage.Report
	nodes  []NodeState
	last   corev1.ObjectReference
	// onPlatform has the nodes that count, by their platform.
	onPlatform map[oci.Platform][]*NodeState
	// without has, for each registry, the nodes that count and do not send it to the mirror.
	without map[string][]*NodeState
	// risks remembers the search of those nodes, since most workloads are placed alike.
	risks map[placedRegistry]coverage.Risk

	nodesUnseen, needsNodes, rechecking bool
}

type placedRegistry struct{ placement, registry string }

// NewBuilder starts a report on some nodes. nodesUnseen is set if Larder may not look at nodes.
func NewBuilder(nodes []NodeState, nodesUnseen bool) *Builder {
	b := &Builder{
		report:      coverage.Report{Nodes: []coverage.Node{}, Workloads: []coverage.Workload{}},
		nodes:       nodes,
		onPlatform:  map[oci.Platform][]*NodeState{},
		without:     map[string][]*NodeState{},
		risks:       map[placedRegistry]coverage.Risk{},
		nodesUnseen: nodesUnseen,
	}
	for i, s := range nodes {
		b.report.Nodes = append(b.report.Nodes, coverage.Node{
			Name:   s.Node.Name(),
			State:  s.Report.State,
			AtRisk: s.counts() && !s.usesMirror(),
			Detail: s.Report.Message,
			Fix:    s.Report.Fix,
			Spegel: s.Report.Spegel,
		})
		if s.counts() {
			b.report.Summary.Nodes++
			platform := placement.PlatformOf(s.Node.Labels)
			b.onPlatform[platform] = append(b.onPlatform[platform], &nodes[i])
		}
		if s.usesMirror() {
			b.report.Summary.NodesUsingMirror++
		}
	}
	return b
}

// Add assesses some images of a workload. The calls for one workload must follow each other.
func (b *Builder) Add(object corev1.ObjectReference, pod placement.Pod, images []Image) {
	if len(images) == 0 {
		return
	}
	if object != b.last {
		b.last = object
		b.report.Workloads = append(b.report.Workloads,
			coverage.Workload{Namespace: object.Namespace, Kind: object.Kind, Name: object.Name})
	}
	w := &b.report.Workloads[len(b.report.Workloads)-1]
	for _, image := range images {
		w.Images = append(w.Images, image.Reference)
		if image.Unused {
			continue
		}
		b.rechecking = b.rechecking || image.rechecking()
		risk := image.risk(object.Namespace)
		if risk.Cause == "" {
			risk = b.platformRisk(pod, image)
		}
		if risk.Cause == "" && !image.NamesMirror {
			b.needsNodes = true
			risk = b.nodeRisk(pod, image.RegistryOnNode)
			risk.Image = image.Reference
		}
		// One node without the mirror is one risk, however many images it concerns.
		isKnown := func(r coverage.Risk) bool { return r.Cause == coverage.NodeWithoutMirror && r.Detail == risk.Detail }
		if risk.Cause != "" && !slices.ContainsFunc(w.Risks, isKnown) {
			w.Risks = append(w.Risks, risk)
		}
	}
}

// platformRisk has no cause if the image has the platform of every node that the pod could run on.
func (b *Builder) platformRisk(pod placement.Pod, image Image) coverage.Risk {
	for _, platform := range image.Lacks {
		for _, s := range b.onPlatform[platform] {
			if pod.Fits(s.Node.Node) {
				detail := fmt.Sprintf("it may run on %s, and the image has nothing for %s", s.Node.Name(), platform)
				return coverage.Risk{
					Cause:  coverage.PlatformMissing,
					Image:  image.Reference,
					Detail: detail,
					Fix:    mendPlatform,
				}
			}
		}
	}
	return coverage.Risk{}
}

// nodeRisk has no cause if every node that the pod could run on sends the registry to the mirror.
func (b *Builder) nodeRisk(pod placement.Pod, registry string) coverage.Risk {
	key := placedRegistry{fmt.Sprint(pod), registry}
	if risk, known := b.risks[key]; known {
		return risk
	}
	nodes := b.nodesWithout(registry)
	var risk coverage.Risk
	if i := slices.IndexFunc(nodes, func(s *NodeState) bool { return pod.Fits(s.Node.Node) }); i >= 0 {
		risk = riskOn(nodes[i], registry)
	}
	b.risks[key] = risk
	return risk
}

func (b *Builder) nodesWithout(registry string) []*NodeState {
	nodes, known := b.without[registry]
	if known {
		return nodes
	}
	for i, s := range b.nodes {
		if s.counts() && !s.mirrors(registry) {
			nodes = append(nodes, &b.nodes[i])
		}
	}
	b.without[registry] = nodes
	return nodes
}

func riskOn(s *NodeState, registry string) coverage.Risk {
	risk := coverage.Risk{Cause: coverage.NodeWithoutMirror}
	mayRunOn := "it may run on " + s.Node.Name()
	switch {
	case !s.usesMirror():
		risk.Detail = fmt.Sprintf("%s, which does not use the mirror (%s)", mayRunOn, s.Report.State)
		risk.Fix = s.Report.Fix
	case slices.Contains(s.Report.Bypassing, registry):
		risk.Detail = fmt.Sprintf("%s, where another tool's files configure %s", mayRunOn, registry)
		risk.Fix = "remove those files from the node, or name the mirror in them"
	case registry != strings.ToLower(registry):
		risk.Detail = fmt.Sprintf("%s, which has no entry for %s", mayRunOn, registry)
		risk.Fix = "write the image's registry in lower case"
	default:
		risk.Detail = fmt.Sprintf("%s, which has no entry for %s", mayRunOn, registry)
		risk.Fix = fmt.Sprintf("name %s in config.upstream without a wildcard, and not in nodeAgent.except", registry)
	}
	return risk
}

// Report ends the report. unknown says what the caller could not see.
func (b *Builder) Report(unknown []string) coverage.Report {
	r := b.report
	r.Unknown = unknown
	if b.nodesUnseen && b.needsNodes {
		r.Unknown = append(r.Unknown, "whether nodes use the mirror: Larder sees only its own namespace")
	}
	if b.rechecking {
		r.Unknown = append(r.Unknown, "the outcome for cached images that are being checked again")
	}

	r.Summary.Workloads = len(r.Workloads)
	for i, w := range r.Workloads {
		if len(w.Risks) == 0 {
			r.Workloads[i].Protected = true
			r.Summary.WorkloadsProtected++
		}
	}
	switch {
	case r.Summary.NodesUsingMirror < r.Summary.Nodes, r.Summary.WorkloadsProtected < r.Summary.Workloads:
		r.Summary.State = coverage.AtRisk
	case len(r.Unknown) > 0:
		r.Summary.State = coverage.Unknown
	default:
		r.Summary.State = coverage.Protected
	}
	return r
}
