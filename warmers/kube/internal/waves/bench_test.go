package waves

import (
	"fmt"
	"runtime"
	"testing"
)

// BenchmarkSimulatedRollout sends 500 MiB to nodes on 1 Gbit/s in three zones, from three replicas on 10 Gbit/s.
// One node in a hundred is dead, and one has a quarter of the speed. The times are those of the others.
func BenchmarkSimulatedRollout(b *testing.B) {
	for _, spegel := range []bool{true, false} {
		for _, nodes := range []int{50, 500, 5000} {
			b.Run(fmt.Sprintf("spegel=%t/nodes=%d", spegel, nodes), func(b *testing.B) {
				for b.Loop() {
					simulateRollout(b, large(nodes, spegel), 0)
				}
			})
		}
	}
	b.Run("spegel=true/nodes=5000/beside-50-jobs", func(b *testing.B) {
		for b.Loop() {
			simulateRollout(b, large(5000, true), 50)
		}
	})
}

func large(nodes int, spegel bool) fleet {
	return fleet{nodes: nodes, zones: 3, spegel: spegel, size: 500 * mib, nodeRate: gbit, mirrorRate: 30 * gbit}
}

func simulateRollout(b *testing.B, f fleet, finishedJobs int) {
	before := liveHeap()
	s := newSimulation(b, f)
	s.addFinishedJobs(finishedJobs)
	s.chargeSteps = true
	healthy := s.hinder(1)
	s.runUntil(func() bool { return s.finished >= len(healthy)*9/10 })
	heap := liveHeap() - before
	took := s.runFor(healthy)

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took.Seconds(), "simulated-s")
	if f.spegel {
		b.ReportMetric(float64(s.waves), "waves")
	}
	b.ReportMetric(s.mirrorBytes/float64(f.size), "mirror-copies")
	b.ReportMetric(float64(s.mostOnMirror), "most-on-mirror")
	b.ReportMetric(float64(s.serverWrites), "server-writes")
	b.ReportMetric(float64(s.agentWrites), "agent-writes")
	b.ReportMetric(heap/mib, "heap-MiB")
	b.ReportMetric(s.stepTime.Seconds()*1000/float64(s.steps), "ms/step")
	b.ReportMetric(s.stepTime.Seconds()/took.Seconds(), "cores")
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
