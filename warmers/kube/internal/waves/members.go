package waves

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/larder/larder/warmers/kube/internal/k8s"
)

// writeShowsWithin is how long a write is believed over what its Lease shows.
const writeShowsWithin = 30 * time.Second

// nodeMemory is what is kept of a node between steps. It is dropped while the node is
// not ready, since the node may come back with an empty disk.
type nodeMemory struct {
	// last is the node as the last step saw it, and inheritFrom the Lease of an agent that has been replaced.
	last        Node
	inheritFrom *k8s.AgentLease
	// written are the turns that were written at writtenAt, until the Lease shows them.
	written   k8s.Turns
	writtenAt time.Time
	// tidy is set once the node is known to have no turn that has ended.
	tidy bool
}

// member is a node that can take turns, as one step sees it.
type member struct {
	*Node
	memory               *nodeMemory
	name, zone, platform string
	turns                k8s.Turns
	// differs is set if the node or its Lease has changed since the last step, and edited if this step has changed turns.
	differs, edited bool

	// pullingFor has the owners of the jobs at which the node has a turn that counts.
	pullingFor []string
	serving    bool
	queued     bool // for a turn
}

func (m *member) took(job string) time.Duration { return m.Lease.Report.Jobs[job].Took }

// editTurns returns the turns as a map that may be changed.
func (m *member) editTurns() k8s.Turns {
	if !m.edited {
		shared := m.turns
		m.turns = k8s.Turns{}
		maps.Copy(m.turns, shared)
		m.edited = true
	}
	return m.turns
}

// maxActiveTurns bounds what one node pulls at once, as when it has just joined.
const maxActiveTurns = 4

// hasRoomFor allows one job of each owner at a time, so that a long list leaves room for another.
func (m *member) hasRoomFor(owner string) bool {
	return len(m.pullingFor) < maxActiveTurns && !slices.Contains(m.pullingFor, owner)
}

func (m *member) setTurn(job string, turn k8s.Turn) { m.editTurns()[job] = turn }

// membersOf also brings the memory of the nodes up to date.
func (s *Scheduler) membersOf(now time.Time, nodes []Node) []*member {
	memories := make(map[string]*nodeMemory, len(nodes))
	members := make([]*member, 0, len(nodes))
	for i, n := range nodes {
		if n.NotReady {
			continue
		}
		memory := s.nodes[n.Name()]
		if memory == nil {
			memory = new(nodeMemory)
		}
		memories[n.Name()] = memory
		if n.Lease != nil {
			members = append(members, memory.update(now, &nodes[i]))
		}
	}
	s.nodes = memories
	return members
}

func (memory *nodeMemory) update(now time.Time, n *Node) *member {
	m := &member{Node: n, memory: memory, name: n.Name(), turns: n.Lease.Turns}
	m.zone = n.zone()
	m.platform = n.Labels[corev1.LabelArchStable]

	last := memory.last
	m.differs = last.Lease != n.Lease || !maps.Equal(last.Labels, n.Labels) || !slices.Equal(last.Taints, n.Taints)
	if last.Lease != nil && last.Lease.Name != n.Lease.Name {
		memory.inheritFrom = last.Lease
		memory.written = nil
	}
	memory.last = *n

	if memory.written != nil && (now.Sub(memory.writtenAt) > writeShowsWithin || maps.Equal(memory.written, m.turns)) {
		memory.written = nil
		m.differs = true
	}
	if memory.written != nil {
		m.turns = memory.written
	}
	memory.tidy = memory.tidy && !m.differs
	return m
}

// inheritTurns gives an agent that replaces another its turns at all that the node has, in one write.
func (m *member) inheritTurns(jobs []Job) {
	before := Node{Node: m.Node.Node, Lease: m.memory.inheritFrom}
	m.memory.inheritFrom = nil
	for i, job := range jobs {
		if m.Lease.Report.TakesTurns && stageOf(&jobs[i], &before) == done {
			m.setTurn(job.ID, k8s.Turn{})
		}
	}
}

// dropEndedTurns takes away those whose job is gone, or no longer selects the node.
func (m *member) dropEndedTurns(jobs map[string]*Job) {
	for id := range m.turns {
		if job := jobs[id]; job == nil || !job.selects(m.Node) {
			delete(m.editTurns(), id)
		}
	}
	m.memory.tidy = true
}
