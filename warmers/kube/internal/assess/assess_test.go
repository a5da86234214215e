package assess

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

func node(name string, set labels.Set, taints ...corev1.Taint) Node {
	return Node{Node: placement.Node{Labels: labels.Merge(set, labels.Set{placement.NameField: name}), Taints: taints}}
}

func podOf(t *testing.T, spec string) (pod corev1.PodSpec) {
	require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &pod))
	return pod
}

func TestEachNodeHasItsState(t *testing.T) {
	now := time.Now()
	confirmed := func(node, state string, ago time.Duration) k8s.NodeReport {
		return k8s.NodeReport{Node: node, State: state, FromAgent: true, Confirmed: metav1.NewTime(now.Add(-ago))}
	}
	linux := labels.Set{"os": "linux"}
	down := node("down", linux)
	down.NotReady = true
	nodes := []Node{
		node("proven", linux), node("upgrading", linux), node("unset", linux), node("new", linux),
		node("crashing", linux), down, node("cut-off", linux),
		node("cordoned", linux, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}),
		node("gpu", linux, corev1.Taint{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}),
		node("windows", nil), node("by-hand", labels.Set{Label: "static"}), node("ignored", labels.Set{Label: "ignore"}),
	}
	agents := Agents{
		Placement: new(placement.OfDaemonSet(podOf(t, "nodeSelector: {os: linux}"))),
		Pods: []AgentPod{
			{Node: "proven", Running: true}, {Node: "unset", Running: true}, {Node: "new", Running: true},
			{Node: "upgrading", Running: true}, {Node: "upgrading"}, {Node: "down", Running: true},
			{Node: "crashing", Name: "agent-1", Trouble: "CrashLoopBackOff"}, {Node: "cut-off", Running: true},
		},
		Reports: []k8s.NodeReport{
			confirmed("unset", "MirrorNotUsed", 0),
			confirmed("cut-off", k8s.Proven, 12*time.Minute),
			{Node: "new", State: "NoAgent"},
		},
	}
	for _, name := range []string{"proven", "upgrading", "crashing", "down"} {
		agents.Reports = append(agents.Reports, confirmed(name, k8s.Proven, 6*time.Minute))
	}

	report := NewBuilder(NodeStates(nodes, agents, now), false).Report(nil)
	states := map[string]string{}
	for _, n := range report.Nodes {
		states[n.Name] = n.State
	}
	require.Equal(t, map[string]string{
		"proven": "Proven", "upgrading": "Proven", "unset": "MirrorNotUsed", "new": "Starting", "crashing": "NoAgent",
		"down": "NotReady", "cordoned": "NoAgent", "gpu": "Tainted", "windows": "NotSelected",
		"by-hand": "Static", "ignored": "Ignored", "cut-off": "Silent",
	}, states)
	require.Contains(t, report.Nodes[4].Detail, "agent-1 does not run: CrashLoopBackOff")
	require.Equal(t, coverage.Summary{State: coverage.AtRisk, Nodes: 10, NodesUsingMirror: 3}, report.Summary)
	require.Equal(t, "AgentOff", NodeStates(nodes[:1], Agents{}, now)[0].Report.State)
}

func TestOnlyNodesThatAPodFitsPutItAtRisk(t *testing.T) {
	proven := func(name string, mirrored, bypassing []string) NodeState {
		report := k8s.NodeReport{State: k8s.Proven, Registries: mirrored, Bypassing: bypassing}
		return NodeState{Node: node(name, labels.Set{"pool": name}), Report: report}
	}
	nodes := []NodeState{
		proven("a", []string{"up.test"}, nil),
		proven("b", []string{k8s.AnyRegistry}, []string{"up.test"}),
		{
			Node:   node("gpu", labels.Set{"pool": "gpu"}, corev1.Taint{Key: "gpu"}),
			Report: k8s.NodeReport{State: stateTainted},
		},
	}
	for _, test := range []struct{ pod, registry, says string }{
		{"nodeSelector: {pool: a}", "up.test", ""},
		{"nodeSelector: {pool: a}", "x.wild.test", "it may run on a, which has no entry for x.wild.test"},
		{"nodeSelector: {pool: b}", "x.wild.test", ""},
		{"{}", "up.test", "it may run on b, where another tool's files configure up.test"},
		{"nodeSelector: {pool: gpu}", "up.test", ""},
		{"{nodeSelector: {pool: gpu}, tolerations: [{operator: Exists}]}", "up.test",
			"it may run on gpu, which does not use the mirror (Tainted)"},
	} {
		image := Image{Reference: test.registry + "/app:v1", RegistryOnNode: test.registry, Mirrored: true}
		image.Status.State = warmers.Warm
		b := NewBuilder(nodes, false)
		b.Add(corev1.ObjectReference{Name: "web"}, placement.Of(podOf(t, test.pod)), []Image{image, image})

		var says []string
		for _, risk := range b.Report(nil).Workloads[0].Risks {
			says = append(says, risk.Detail)
		}
		require.Equal(t, test.says, strings.Join(says, "; "), test.pod)
	}
}

func TestRollbackImageIsNamedButIsNoRisk(t *testing.T) {
	b := NewBuilder(nil, false)
	b.Add(corev1.ObjectReference{Name: "web"}, placement.Pod{}, []Image{{Reference: "else.test/app:v1", Unused: true}})
	want := coverage.Workload{Name: "web", Protected: true, Images: []string{"else.test/app:v1"}}
	require.Equal(t, []coverage.Workload{want}, b.Report(nil).Workloads)
}
