package waves

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

const (
	tick = 10 * time.Millisecond
	// apiLatency passes between a write and its watchers' hearing of it.
	apiLatency = 20 * time.Millisecond
	// writeTakes is the server's client's limit of 100 calls a second.
	writeTakes = 10 * time.Millisecond
	// pullOverhead is the time of a pull beside that of its bytes.
	pullOverhead = 200 * time.Millisecond

	mib  = 1 << 20
	gbit = 1e9 / 8
)

// simulation runs the scheduler against simulated agents and links, on a clock of its own.
// A link is shared equally among its pulls.
type simulation struct {
	t         testing.TB
	scheduler *Scheduler
	jobs      []Job
	nodes     []Node
	agents    map[string]*agent
	// mirrorRate is in bytes a second.
	mirrorRate float64
	// peersServe is false where Spegel runs and has no layers.
	peersServe bool
	// pullsFail is set for an image that no node can unpack.
	pullsFail bool
	// chargeSteps has the real time of each step pass on the clock too.
	chargeSteps bool

	start, now time.Time
	events     map[time.Time][]func()
	pulls      []*transfer
	stepDue    bool
	nextStep   time.Time

	// These are measured.
	serverWrites, agentWrites, steps int
	stepTime                         time.Duration
	mirrorBytes                      float64
	mostOnMirror, waves, finished    int
	order                            []*agent
	crossZone                        int
}

type agent struct {
	node *Node
	rate float64
	dead bool
	// wave is 1 for a node that the mirror has served, and one more than its peer's for another.
	wave     int
	finished time.Duration
	taken    map[string]bool
}

type transfer struct {
	to, from *agent // from is nil for the mirror
	job      string
	began    time.Time
	left     float64
}

// fleet describes a simulation.
type fleet struct {
	nodes, zones         int
	spegel               bool
	size                 int64
	nodeRate, mirrorRate float64
}

func newSimulation(t testing.TB, f fleet) *simulation {
	s := &simulation{
		t:          t,
		scheduler:  NewScheduler(),
		nodes:      make([]Node, f.nodes),
		agents:     map[string]*agent{},
		mirrorRate: f.mirrorRate,
		peersServe: true,
		start:      time.Unix(0, 0),
		now:        time.Unix(0, 0),
		events:     map[time.Time][]func(){},
		stepDue:    true,
	}
	s.addJob("job", f.size)
	for i := range s.nodes {
		name := fmt.Sprintf("node-%04d", i)
		s.nodes[i] = newNode(name, fmt.Sprint("zone-", i%f.zones))
		if f.spegel {
			s.nodes[i].Lease.Report.Spegel = name + ":30020"
		}
		s.agents[name] = &agent{node: &s.nodes[i], rate: f.nodeRate, taken: map[string]bool{}}
	}
	return s
}

func newNode(name, zone string) Node {
	nodeLabels := labels.Set{
		placement.NameField:      name,
		corev1.LabelTopologyZone: zone,
		corev1.LabelOSStable:     "linux",
		corev1.LabelArchStable:   "amd64",
	}
	report := k8s.PrePullReport{Node: name, TakesTurns: true, Jobs: map[string]k8s.Outcome{}}
	return Node{Node: placement.Node{Labels: nodeLabels}, Lease: &k8s.AgentLease{Name: name, Report: report}}
}

func newJob(id string, size int64) Job {
	images := []k8s.JobImage{{Reference: "up.test/" + id + ":v1"}}
	return Job{Job: k8s.Job{ID: id, Owner: id, Size: size, Images: images}}
}

func (s *simulation) addJob(id string, size int64) {
	s.jobs = append(s.jobs, newJob(id, size))
	s.stepDue = true
}

// addFinishedJobs adds some that every node has had.
func (s *simulation) addFinishedJobs(count int) {
	for i := range count {
		id := fmt.Sprintf("%016x", i)
		s.addJob(id, mib)
		for _, a := range s.agents {
			if a.node.Lease.Turns == nil {
				a.node.Lease.Turns = k8s.Turns{}
			}
			a.taken[id] = true
			a.node.Lease.Turns[id] = k8s.Turn{}
			a.node.Lease.Report.Jobs[id] = k8s.Outcome{Selected: true}
		}
	}
}

// hinder kills one agent in each hundred, slows one to a quarter, and varies the others' rates by a fifth.
func (s *simulation) hinder(seed uint64) (healthy []*agent) {
	random := rand.New(rand.NewPCG(seed, 0))
	for place, i := range random.Perm(len(s.nodes)) {
		a := s.agents[s.nodes[i].Name()]
		switch place % 100 {
		case 0:
			a.dead = true
		case 1:
			a.rate /= 4
		default:
			a.rate *= 0.8 + 0.4*random.Float64()
			healthy = append(healthy, a)
		}
	}
	return healthy
}

func (s *simulation) elapsed() time.Duration { return s.now.Sub(s.start) }

// runUntil fails the test if the condition does not hold within some hours.
func (s *simulation) runUntil(done func() bool) {
	for !done() {
		if s.elapsed() > 3*time.Hour {
			s.t.Fatalf("the rollout has stalled after %d pulls", s.finished)
		}
		s.now = s.now.Add(tick)
		for _, event := range s.events[s.now] {
			event()
		}
		delete(s.events, s.now)
		s.transfer()
		isTimeToLook := s.scheduler.Busy() && s.now.Sub(s.nextStep) >= 500*time.Millisecond
		if !s.now.Before(s.nextStep) && (s.stepDue || isTimeToLook) {
			s.step()
		}
	}
}

// runFor runs until those agents have finished, and returns the time of the last.
func (s *simulation) runFor(agents []*agent) time.Duration {
	s.runUntil(func() bool {
		for len(agents) > 0 && agents[0].finished > 0 {
			agents = agents[1:]
		}
		return len(agents) == 0
	})
	return s.elapsed()
}

func (s *simulation) everyAgent() (agents []*agent) {
	for _, n := range s.nodes {
		agents = append(agents, s.agents[n.Name()])
	}
	return agents
}

func (s *simulation) after(d time.Duration, event func()) {
	at := s.now.Add(d.Round(tick))
	s.events[at] = append(s.events[at], event)
}

func (s *simulation) step() {
	s.stepDue = false
	began := time.Now()
	writes := s.scheduler.Step(s.now, s.nodes, s.jobs)
	took := time.Since(began)
	s.steps++
	s.stepTime += took
	if !s.chargeSteps {
		took = 0
	}

	busy := took
	for _, w := range writes {
		s.serverWrites++
		busy += writeTakes
		s.after(busy+apiLatency, func() { s.deliver(w) })
	}
	s.nextStep = s.now.Add(busy + RestAfter(took))
}

// change replaces a Lease, as a view does.
func (s *simulation) change(a *agent, edit func(*k8s.AgentLease)) {
	lease := *a.node.Lease
	lease.Report.Jobs = maps.Clone(lease.Report.Jobs)
	edit(&lease)
	a.node.Lease = &lease
	s.stepDue = true
}

func (s *simulation) deliver(w Write) {
	a := s.agents[w.Node]
	s.change(a, func(lease *k8s.AgentLease) { lease.Turns = w.Turns })
	for _, job := range s.jobs {
		if turn, has := w.Turns[job.ID]; has && !a.taken[job.ID] && !a.dead {
			s.take(a, job, turn)
		}
	}
}

func (s *simulation) take(a *agent, job Job, turn k8s.Turn) {
	a.taken[job.ID] = true
	s.order = append(s.order, a)
	s.report(a, job.ID, k8s.Outcome{Selected: true, Pending: 1})
	if s.pullsFail {
		failure := k8s.Outcome{Selected: true, Failures: map[string]string{"": ""}}
		s.after(pullOverhead, func() { s.report(a, job.ID, failure) })
		return
	}
	t := &transfer{to: a, job: job.ID, began: s.now, left: float64(job.Size)}
	a.wave = 1
	if peer := s.agents[turn.Peer]; peer != nil && s.peersServe {
		t.from = peer
		a.wave = peer.wave + 1
		if peer.node.zone() != a.node.zone() {
			s.crossZone++
		}
	}
	s.waves = max(s.waves, a.wave)
	s.after(pullOverhead, func() { s.pulls = append(s.pulls, t) })
}

func (s *simulation) report(a *agent, job string, outcome k8s.Outcome) {
	s.agentWrites++
	s.after(apiLatency, func() { s.change(a, func(lease *k8s.AgentLease) { lease.Report.Jobs[job] = outcome }) })
}

// transfer moves one tick's bytes.
func (s *simulation) transfer() {
	served := map[*agent]int{}
	for _, t := range s.pulls {
		served[t.from]++
	}
	s.mostOnMirror = max(s.mostOnMirror, served[nil])

	var running []*transfer
	for _, t := range s.pulls {
		sourceRate := s.mirrorRate
		if t.from != nil {
			sourceRate = t.from.rate
		}
		bytes := min(t.left, min(t.to.rate, sourceRate/float64(served[t.from]))*tick.Seconds())
		t.left -= bytes
		if t.from == nil {
			s.mirrorBytes += bytes
		}
		if t.left > 0 {
			running = append(running, t)
			continue
		}
		t.to.finished = s.elapsed()
		s.finished++
		s.report(t.to, t.job, k8s.Outcome{Selected: true, Took: s.now.Sub(t.began)})
	}
	s.pulls = running
}

// onePull is the time of a node that has the mirror to itself.
func (f fleet) onePull() time.Duration {
	return pullOverhead + time.Duration(float64(f.size)/f.nodeRate*float64(time.Second))
}

// linkTime is the least in which the mirror alone can serve every node.
func (f fleet) linkTime() time.Duration {
	return time.Duration(float64(f.nodes) * float64(f.size) / f.mirrorRate * float64(time.Second))
}
