// Package assess works out the coverage report from what the controller has seen. It calls nobody.
package assess

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

// Label overrules the assessment of a node, a namespace or a workload.
const Label = "larder.dev/coverage"

// The values of [Label].
const (
	// Ignore leaves the object out.
	Ignore = "ignore"
	// static is the operator's word that a node without an agent has been pointed at the mirror.
	static = "static"
)

// The states of a node that no agent reports on.
const (
	stateStatic      = "Static"
	stateIgnored     = "Ignored"
	stateNotReady    = "NotReady"
	stateAgentOff    = "AgentOff"
	stateNotSelected = "NotSelected"
	stateTainted     = "Tainted"
	stateNoAgent     = "NoAgent"
	stateSilent      = "Silent"
	stateStarting    = k8s.Starting
)

// Node is one of the cluster's.
type Node struct {
	placement.Node
	UID types.UID
}

// AgentPod is a pod of the node agent.
type AgentPod struct {
	Name, Node string
	Running    bool
	// Trouble says why it does not run.
	Trouble string
}

// Agents is what is known of the node agents.
type Agents struct {
	// Placement is nil if the agent is not installed.
	Placement *placement.Pod
	Pods      []AgentPod
	Reports   []k8s.NodeReport
}

// NodeState is a node with its report.
type NodeState struct {
	Node   Node
	Report k8s.NodeReport
	// HasAgent is set if an agent runs there and keeps the node's NodeMirror.
	HasAgent bool
}

func (s NodeState) counts() bool {
	return s.Report.State != stateIgnored && s.Report.State != stateNotReady
}

func (s NodeState) usesMirror() bool {
	return s.Report.State == k8s.Proven || s.Report.State == stateStatic
}

// mirrors reports whether the node pulls a registry's images through the mirror.
func (s NodeState) mirrors(registry string) bool {
	return s.Report.State == stateStatic || s.usesMirror() && s.Report.Sends(registry)
}

// NodeStates gives each node its agent's report, or else the reason why it has no agent.
func NodeStates(nodes []Node, agents Agents, now time.Time) []NodeState {
	pods := map[string]AgentPod{}
	for _, pod := range agents.Pods {
		// In an upgrade a node has two.
		if !pods[pod.Node].Running {
			pods[pod.Node] = pod
		}
	}
	reports := map[string]k8s.NodeReport{}
	for _, report := range agents.Reports {
		reports[report.Node] = report
	}

	states := make([]NodeState, len(nodes))
	for i, node := range nodes {
		pod := pods[node.Name()]
		state := NodeState{Node: node, Report: reports[node.Name()], HasAgent: pod.Running && !node.NotReady}
		switch {
		case node.Labels[Label] == Ignore:
			state.Report = k8s.NodeReport{State: stateIgnored, Message: "it has the label " + Label + "=" + Ignore}
		case node.NotReady:
			state.Report = k8s.NodeReport{State: stateNotReady, Message: "the node is not ready"}
		case !pod.Running:
			state.Report = withoutAgent(node, pod, agents.Placement)
		case isSilent(state.Report, now):
			state.HasAgent = false
			state.Report = k8s.NodeReport{
				State:   stateSilent,
				Message: "the agent runs, but has stopped reporting",
				Fix:     "read the agent's log; if it cannot reach the API server's Service, look at kube-proxy",
			}
		case !state.Report.FromAgent:
			state.Report = k8s.NodeReport{
				State:   stateStarting,
				Message: "the agent has not reported yet",
				Fix:     "wait, or read the log of the node's agent",
			}
		}
		state.Report.Node = node.Name()
		states[i] = state
	}
	return states
}

// isSilent reports whether an agent has missed two confirmations. What keeps it from the API may keep it from the mirror.
func isSilent(report k8s.NodeReport, now time.Time) bool {
	overdue := now.Sub(report.Confirmed.Time) > 2*k8s.ConfirmEvery+time.Minute
	return report.State == stateSilent || report.FromAgent && overdue
}

const orByHand = "; or configure the node with larder hosts, and label it " + Label + "=" + static

func withoutAgent(node Node, pod AgentPod, agent *placement.Pod) k8s.NodeReport {
	switch {
	case node.Labels[Label] == static:
		return k8s.NodeReport{State: stateStatic, Message: "its label " + Label + " says that it uses the mirror"}
	case agent == nil:
		return k8s.NodeReport{
			State:   stateAgentOff,
			Message: "the node agent is not enabled",
			Fix:     "set nodeAgent.enabled" + orByHand,
		}
	case !agent.Selects(node.Node):
		return k8s.NodeReport{
			State:   stateNotSelected,
			Message: "the agent's node selector or affinity leaves it out",
			Fix:     "widen nodeAgent.nodeSelector and nodeAgent.affinity" + orByHand,
		}
	}
	if taint, repelled := agent.Untolerated(node.Node); repelled {
		return k8s.NodeReport{
			State:   stateTainted,
			Message: "it has no agent, since the agent does not tolerate the taint " + taint.ToString(),
			Fix:     fmt.Sprintf("add {key: %s, operator: Exists} to nodeAgent.tolerations", taint.Key),
		}
	}
	report := k8s.NodeReport{
		State:   stateNoAgent,
		Message: "it has no pod of the agent",
		Fix:     "look at the Events of the agent's DaemonSet and of its pods",
	}
	if pod.Name != "" {
		report.Message = fmt.Sprintf("the agent's pod %s does not run: %s", pod.Name, pod.Trouble)
	}
	return report
}
