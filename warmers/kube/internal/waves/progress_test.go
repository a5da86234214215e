package waves

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

func TestNodeIsAsFarAsItsLeastAdvancedJob(t *testing.T) {
	jobs := []Job{newJob("a", 1), newJob("b", 1)}
	has, pulls := k8s.Outcome{Selected: true}, k8s.Outcome{Selected: true, Pending: 1}
	fails := k8s.Outcome{Selected: true, Failures: map[string]string{"up.test/b:v1": "disk full"}}
	var nodes []Node
	add := func(name string, outcomes map[string]k8s.Outcome) *Node {
		nodes = append(nodes, newNode(name, ""))
		nodes[len(nodes)-1].Lease.Report.Jobs = outcomes
		return &nodes[len(nodes)-1]
	}
	add("done", map[string]k8s.Outcome{"a": has, "b": has})
	add("done and cordoned", map[string]k8s.Outcome{"a": has, "b": has}).Cordoned = true
	add("waiting", map[string]k8s.Outcome{"a": has})
	add("starting", nil).Lease.Report.Blocked = k8s.Starting
	add("pulling", map[string]k8s.Outcome{"a": pulls})
	add("failed", map[string]k8s.Outcome{"a": has, "b": fails})
	add("blocked", map[string]k8s.Outcome{"a": has}).Lease.Report.Blocked = "MirrorDown"
	add("dead", map[string]k8s.Outcome{"a": pulls, "b": fails}).NotReady = true
	add("tainted", nil).Lease.Report.Tainted = true
	add("never to have an agent", nil).Lease = nil
	expecting := add("without an agent", nil)
	expecting.Lease = nil
	expecting.ExpectsAgent = true

	progress := Count(nodes, jobs)
	require.Equal(t, "without an agent", progress.WithoutAgent)
	require.Equal(t, []string{"waiting", "starting", "pulling", "without an agent"}, progress.Last)
	const want = "2 of 8 nodes have the images, 1 pulling, 3 waiting, 2 failed, 1 cordoned or not ready"
	require.Equal(t, want, progress.String())
	require.Equal(t, []prepull.Failure{
		{Node: "failed", Reference: "up.test/b:v1", Detail: "disk full"},
		{Node: "blocked", Reference: "up.test/b:v1", Detail: k8s.NotPulledSince("MirrorDown")},
	}, progress.Failures)
}
