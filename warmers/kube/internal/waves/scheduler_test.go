package waves

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// narrow is a fleet whose mirror can serve two nodes at their full speed.
func narrow(nodes int, spegel bool) fleet {
	return fleet{nodes: nodes, zones: 1, spegel: spegel, size: 16 * mib, nodeRate: 2e6, mirrorRate: 4e6}
}

// inPulls is a time over that of one node's pull.
func (f fleet) inPulls(d time.Duration) float64 { return d.Seconds() / f.onePull().Seconds() }

func TestNodesThatShareDoubleWithEachWave(t *testing.T) {
	for nodes, waves := range map[int]int{6: 2, 24: 4, 96: 6, 384: 8} {
		f := narrow(nodes, true)
		s := newSimulation(t, f)
		took := s.runFor(s.everyAgent())
		require.Equal(t, waves, s.waves, nodes)
		require.Less(t, f.inPulls(took), float64(waves)+0.5, nodes)
		require.InDelta(t, 4, s.mirrorBytes/float64(f.size), 0.01, nodes)
		require.Equal(t, nodes, s.serverWrites)
	}
}

func TestFirstWaveIsInEveryZoneAndCopiesStayThere(t *testing.T) {
	f := narrow(90, true)
	f.zones = 3
	f.mirrorRate *= 3
	s := newSimulation(t, f)
	s.runUntil(func() bool { return s.elapsed() > time.Second })
	started := map[string]int{}
	for _, a := range s.order {
		started[a.node.zone()]++
	}
	require.Equal(t, map[string]int{"zone-0": 2, "zone-1": 2, "zone-2": 2}, started)

	s.runFor(s.everyAgent())
	require.Less(t, s.crossZone, 5)
}

func TestDeadAndSlowNodesHoldUpNobody(t *testing.T) {
	f := narrow(24, true)
	var times []float64
	for dead := range f.nodes {
		for _, distance := range []int{1, 2, 5} {
			s := newSimulation(t, f)
			agents := s.everyAgent()
			slow := agents[(dead+distance)%f.nodes]
			agents[dead].dead = true
			slow.rate /= 4
			took := s.runFor(slices.DeleteFunc(agents, func(a *agent) bool { return a.dead || a == slow }))
			times = append(times, f.inPulls(took))
		}
	}
	// Four waves is the least. Each of the two can cost one more, and only if it is among the very first nodes.
	slices.Sort(times)
	require.Less(t, times[len(times)*9/10], 5.2)
	require.Less(t, times[len(times)-1], 6.2)
}

func TestWindowFillsTheMirrorsLinkAndNoMore(t *testing.T) {
	for _, fit := range []int{2, 8, 20} {
		f := narrow(30*fit, false)
		f.mirrorRate = float64(fit) * f.nodeRate
		s := newSimulation(t, f)
		took := s.runFor(s.hinder(uint64(fit)))
		require.Less(t, took.Seconds()/f.linkTime().Seconds(), 1.2, fit)
		require.LessOrEqual(t, s.mostOnMirror, 3*fit+1, fit)
	}
}

func TestWindowWidensAgainWhenLaterNodesAreSlower(t *testing.T) {
	f := narrow(300, false)
	f.mirrorRate *= 100
	s := newSimulation(t, f)
	s.runUntil(func() bool { return len(s.order) > 0 && s.finished == 2 })
	for _, a := range s.agents {
		a.rate /= 5
	}
	require.Less(t, f.inPulls(s.runFor(s.everyAgent()))/5, 15.0, "two at a time would take 150")
}

func TestPeersThatDoNotServeDoNotSwampTheMirror(t *testing.T) {
	s := newSimulation(t, narrow(300, true))
	s.peersServe = false
	s.runFor(s.everyAgent())
	require.Less(t, s.mostOnMirror, 30)
}

func TestFewNodesStartWhileNoPullEnds(t *testing.T) {
	f := narrow(100, false)
	f.mirrorRate = 1
	s := newSimulation(t, f)
	s.runUntil(func() bool { return s.elapsed() > 10*time.Minute })
	require.Greater(t, len(s.order), firstPerZone, "the first nodes could be at fault")
	require.LessOrEqual(t, len(s.order), 10)
}

func TestJobsShareTheMirror(t *testing.T) {
	s := newSimulation(t, narrow(20, false))
	for i := range 29 {
		s.addJob(fmt.Sprint("more-", i), mib)
	}
	s.runUntil(func() bool { return s.finished == 20*30 })
	require.LessOrEqual(t, s.mostOnMirror, 3*minFromMirror)
}

func TestNewSchedulerTakesOverFromTheLeases(t *testing.T) {
	f := narrow(48, true)
	s := newSimulation(t, f)
	s.runUntil(func() bool { return f.inPulls(s.elapsed()) > 2.5 })
	s.scheduler = NewScheduler()
	s.stepDue = true
	require.Less(t, f.inPulls(s.runFor(s.everyAgent())), 6.5)
	require.Equal(t, f.nodes, s.serverWrites)
}

func TestCordonedNodesGoLastAndNodesThatAreNotReadyNever(t *testing.T) {
	s := newSimulation(t, narrow(10, false))
	agents := s.everyAgent()
	for _, a := range agents[:7] {
		a.node.Cordoned = true
	}
	agents[0].node.NotReady = true
	require.Equal(t, prepull.Progress{Nodes: 3, Waiting: 3, Skipped: 7}, Count(s.nodes, s.jobs).Progress)

	s.runFor(agents[1:])
	require.ElementsMatch(t, agents[7:], s.order[:3])
	require.Empty(t, agents[0].node.Lease.Turns)
}

func TestNodesCopyOnlyWhatTheirPeersCanGive(t *testing.T) {
	s := newSimulation(t, narrow(20, true))
	for _, n := range s.nodes[:10] {
		n.Labels[corev1.LabelArchStable] = "arm64"
	}
	s.addJob("private", mib)
	s.jobs[1].Images[0].Private = true
	s.runUntil(func() bool { return s.finished == 40 })
	copies := 0
	for _, n := range s.nodes {
		require.Equal(t, k8s.Turn{}, n.Lease.Turns["private"])
		if peer := s.agents[n.Lease.Turns["job"].Peer]; peer != nil {
			require.Equal(t, n.Labels[corev1.LabelArchStable], peer.node.Labels[corev1.LabelArchStable])
			copies++
		}
	}
	require.Positive(t, copies)
}

func TestTurnsEndWithTheirJob(t *testing.T) {
	s := newSimulation(t, narrow(2*MaxWrites+1, true))
	s.runFor(s.everyAgent())
	s.jobs = nil
	s.stepDue = true
	s.runUntil(func() bool {
		return !slices.ContainsFunc(s.nodes, func(n Node) bool { return len(n.Lease.Turns) > 0 })
	})
}

func TestWriteIsMadeOnceUnlessItFails(t *testing.T) {
	s := newSimulation(t, narrow(10, false))
	writes := s.scheduler.Step(s.now, s.nodes, s.jobs)
	require.Len(t, writes, firstPerZone)
	require.Empty(t, s.scheduler.Step(s.now, s.nodes, s.jobs))
	s.scheduler.Undo(writes[0])
	require.Equal(t, writes[:1], s.scheduler.Step(s.now, s.nodes, s.jobs))
}

func TestFewNodesStartWhileAgentsDoNotAnswerOrEveryPullFails(t *testing.T) {
	silent, failing := newSimulation(t, narrow(500, false)), newSimulation(t, narrow(500, false))
	for _, a := range silent.agents {
		a.dead = true
	}
	failing.pullsFail = true
	for _, s := range []*simulation{silent, failing} {
		s.runUntil(func() bool { return s.elapsed() > 2*time.Minute })
		require.Greater(t, s.serverWrites, firstPerZone)
		require.Less(t, s.serverWrites, 20)
	}
}

func TestNextAgentGetsItsTurnsInOneWrite(t *testing.T) {
	s := newSimulation(t, narrow(MaxWrites+10, true))
	s.addFinishedJobs(5)
	s.runFor(s.everyAgent())
	s.runUntil(func() bool { return !s.scheduler.Busy() })
	before := s.serverWrites
	for _, a := range s.agents {
		report := k8s.PrePullReport{Node: a.node.Name(), TakesTurns: true}
		a.node.Lease = &k8s.AgentLease{Name: a.node.Name() + "-next", Report: report}
	}
	s.stepDue = true
	s.runUntil(func() bool {
		return !slices.ContainsFunc(s.nodes, func(n Node) bool { return len(n.Lease.Turns) < len(s.jobs) })
	})
	require.Equal(t, len(s.nodes), s.serverWrites-before)
}

func TestNextJobTakesThePlaceOfTheLastInOneWrite(t *testing.T) {
	s := newSimulation(t, narrow(100, true))
	s.runFor(s.everyAgent())
	s.jobs = nil
	s.addJob("next", mib)
	s.runUntil(func() bool { return s.finished == 200 })
	require.Equal(t, 200, s.serverWrites)
	for _, n := range s.nodes {
		require.NotContains(t, n.Lease.Turns, "job")
	}
}

func TestFinishedJobGoesToANodeThatComesToFitIt(t *testing.T) {
	s := newSimulation(t, narrow(5, false))
	s.jobs[0].NodeSelector = map[string]string{"pool": "gpu"}
	s.runUntil(func() bool { return s.steps > 0 && !s.scheduler.Busy() })
	relabel := func(pool string) {
		s.nodes[3].Labels = labels.Merge(s.nodes[3].Labels, labels.Set{"pool": pool})
		s.stepDue = true
	}
	relabel("gpu")
	s.runUntil(func() bool { return s.finished == 1 && !s.scheduler.Busy() })
	relabel("cpu")
	s.runUntil(func() bool { return len(s.nodes[3].Lease.Turns) == 0 })
	require.Equal(t, 2, s.serverWrites)
}

func TestLongListLeavesRoomForAnother(t *testing.T) {
	for _, nodes := range []int{2, 20} {
		s := newSimulation(t, narrow(nodes, false))
		s.jobs = nil
		for i := range 9 {
			s.addJob(fmt.Sprint("part-", i), 2000*mib)
			s.jobs[i].Owner = "long"
		}
		s.runUntil(func() bool { return s.elapsed() > 5*time.Second })
		s.addJob("urgent", 1000)
		s.runUntil(func() bool { return s.finished == nodes })
		require.Less(t, s.elapsed(), 15*time.Second, nodes)
	}
}
