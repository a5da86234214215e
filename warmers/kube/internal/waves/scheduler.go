// Package waves decides when each node pulls a job's images, and from where. It calls nobody.
//
// A few nodes in each zone go first. With Spegel, each node that has finished is then the source for one
// that has not, so their number doubles with each wave. Without it, as many pull as the mirror's link takes.
package waves

import (
	"cmp"
	"hash/crc32"
	"reflect"
	"slices"
	"time"

	"github.com/larder/larder/warmers/kube/internal/k8s"
)

const (
	// MaxWrites bounds one step, so that its turns reach their nodes well within answerWithin.
	MaxWrites = 50
	// minFromMirror nodes may pull from the mirror at once, whatever the windows of their jobs.
	minFromMirror = 8
)

// Write replaces the turns on a Lease.
type Write struct {
	Node, Lease string
	Turns       k8s.Turns
}

// Scheduler gives out turns. The Leases have all that must last, so a new one can take over at any time.
type Scheduler struct {
	paces map[groupKey]*pace
	nodes map[string]*nodeMemory // by name
	jobs  map[string]*Job        // those of the last step, by ID
	// settled are the jobs for which no node waits or pulls. A step looks only at the nodes that have
	// changed for them, since finished jobs are most of a cluster's.
	settled map[string]bool
}

// NewScheduler returns one that has measured nothing yet.
func NewScheduler() *Scheduler { return &Scheduler{settled: map[string]bool{}} }

// Step returns the writes that are due. The caller makes them before the next step, which is due
// when anything has changed and, while [Scheduler.Busy], at least each second.
func (s *Scheduler) Step(now time.Time, nodes []Node, jobs []Job) (writes []Write) {
	members := s.membersOf(now, nodes)
	s.noteJobs(jobs)
	var due, changed []*member
	byName := make(map[string]*member, len(members))
	for _, m := range members {
		byName[m.name] = m
		if m.differs {
			changed = append(changed, m)
		}
		if m.memory.inheritFrom != nil && len(due) < MaxWrites {
			m.inheritTurns(jobs)
			due = appendIfEdited(due, m)
		}
	}

	groups := s.groupsOf(members, changed, jobs)
	s.attachPaces(groups)
	for _, g := range groups {
		g.review(now, byName)
	}
	s.settle(groups)
	due = giveTurns(now, groups, due)

	// A node that waits for a turn loses its ended ones in the same write.
	for _, m := range members {
		if !m.memory.tidy && !m.queued && !m.edited && len(due) < MaxWrites {
			m.dropEndedTurns(s.jobs)
			due = appendIfEdited(due, m)
		}
	}
	for _, m := range due {
		m.dropEndedTurns(s.jobs)
		m.memory.written = m.turns
		m.memory.writtenAt = now
		writes = append(writes, Write{Node: m.name, Lease: m.Lease.Name, Turns: m.turns})
	}
	return writes
}

func appendIfEdited(due []*member, m *member) []*member {
	if !m.edited || slices.Contains(due, m) {
		return due
	}
	return append(due, m)
}

// noteJobs forgets what no longer holds if a job has gone, or is now for other nodes.
func (s *Scheduler) noteJobs(jobs []Job) {
	byID := make(map[string]*Job, len(jobs))
	for i, job := range jobs {
		byID[job.ID] = &jobs[i]
	}
	turnsHaveEnded := false
	for id, before := range s.jobs {
		if job := byID[id]; job == nil || !reflect.DeepEqual(job.Pod, before.Pod) {
			delete(s.settled, id)
			turnsHaveEnded = true
		}
	}
	s.jobs = byID
	if turnsHaveEnded {
		for _, memory := range s.nodes {
			memory.tidy = false
		}
	}
}

func (s *Scheduler) settle(groups []*group) {
	for _, g := range groups {
		if g.isUnderWay() {
			delete(s.settled, g.job)
		}
	}
}

// RestAfter is the pause after a step that took so long. It keeps steps to a third of a core, and gathers changes.
func RestAfter(step time.Duration) time.Duration { return max(10*time.Millisecond, 2*step) }

// Undo tells of a write that has failed.
func (s *Scheduler) Undo(w Write) {
	if memory := s.nodes[w.Node]; memory != nil {
		*memory = nodeMemory{}
	}
}

// Busy reports whether time alone could make a write due.
func (s *Scheduler) Busy() bool {
	if len(s.settled) < len(s.jobs) {
		return true
	}
	for _, memory := range s.nodes {
		if memory.written != nil {
			return true
		}
	}
	return false
}

// groupsOf leaves out the settled jobs. It marks the others as settled too, until their groups say otherwise.
func (s *Scheduler) groupsOf(members, changed []*member, jobs []Job) (groups []*group) {
	for i := range jobs {
		job := &jobs[i]
		lacksIt := func(m *member) bool { return stageOf(job, m.Node) >= waiting }
		if !s.settled[job.ID] || slices.ContainsFunc(changed, lacksIt) {
			groups = append(groups, groupsOfJob(members, job)...)
			s.settled[job.ID] = true
		}
	}
	return groups
}

// stride is a prime above any number of nodes, so that steps of it visit each node once.
const stride = 1_000_003

func groupsOfJob(members []*member, job *Job) (groups []*group) {
	shareable := !job.isPrivate()
	// Each job begins with other nodes, and neighbours by name, which often share a fault, do not go together.
	first := int(crc32.ChecksumIEEE([]byte(job.ID)) % stride)
	for n := range members {
		m := members[(first+n*stride)%len(members)]
		stage := stageOf(job, m.Node)
		if stage == unselected {
			continue
		}
		key := groupKey{job: job.ID, platform: m.platform, sharing: shareable && m.Lease.Report.Spegel != ""}
		i := slices.IndexFunc(groups, func(g *group) bool { return g.groupKey == key })
		if i < 0 {
			i = len(groups)
			groups = append(groups, &group{groupKey: key, owner: job.Owner, size: job.Size})
		}
		groups[i].add(m, stage)
	}
	return groups
}

// attachPaces gives each group what has been measured of it, and forgets the groups that have ended.
func (s *Scheduler) attachPaces(groups []*group) {
	paces := make(map[groupKey]*pace, len(groups))
	for _, g := range groups {
		g.pace = cmp.Or(s.paces[g.groupKey], newPace(g.sharing, g.firstWave()))
		paces[g.groupKey] = g.pace
	}
	s.paces = paces
}

// giveTurns goes round the groups, from those with the fewest nodes on the mirror, which they all share.
// It returns due with the nodes that have got one.
func giveTurns(now time.Time, groups []*group, due []*member) []*member {
	fromMirror, limit := 0, minFromMirror
	byOwner := map[string]int{}
	for _, g := range groups {
		fromMirror += g.fromMirror
		byOwner[g.owner] += g.fromMirror
		limit = max(limit, g.mirrorLimit())
	}
	open := slices.Clone(groups)
	slices.SortStableFunc(open, func(a, b *group) int { return cmp.Compare(a.fromMirror, b.fromMirror) })

	for len(open) > 0 && len(due) < MaxWrites {
		g := open[0]
		open = open[1:]
		before := g.fromMirror
		// A long list's turns may last for minutes, so another owner's first wave does not wait for them.
		isFirstWave := byOwner[g.owner] < g.firstWave() && fromMirror < 2*limit
		m := g.giveTurn(now, fromMirror < limit || isFirstWave)
		if m == nil {
			continue
		}
		fromMirror += g.fromMirror - before
		byOwner[g.owner] += g.fromMirror - before
		open = append(open, g)
		due = appendIfEdited(due, m)
	}
	for _, g := range groups {
		g.noteWidth()
	}
	return due
}
