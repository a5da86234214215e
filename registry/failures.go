package registry

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/larder/larder/registry/oci"
)

const (
	// maxFailureGroups bounds the different failures that are remembered.
	maxFailureGroups = 50
	// maxClientsShown bounds the entries for one of them.
	maxClientsShown = 5
	// maxClientsCounted bounds the memory of one of them.
	maxClientsCounted = 5000
)

// Failure is the latest of one client's requests that failed in the same way.
type Failure struct {
	Time time.Time `json:"time"`
	// Reference is an image or, for a blob, its repository.
	Reference string `json:"reference"`
	// Blob is set if the request was for a layer or a config.
	Blob   oci.Digest `json:"blob,omitempty"`
	Client string     `json:"client"`
	Result string     `json:"result"`
	Cause  string     `json:"cause"`
	// Count is the requests of this client.
	Count int `json:"count"`
	// Clients counts all that have had this failure, and Total their requests. Only the latest few have an entry.
	Clients int `json:"clients"`
	Total   int `json:"total"`
}

// failureKind is what makes two failures the same.
type failureKind struct {
	reference string
	blob      oci.Digest
	result    string
}

// failureGroup is one kind of failure, and the clients that have had it.
type failureGroup struct {
	kind   failureKind
	latest []Failure // one for each of the last few clients, latest first
	counts map[string]int
	total  int
}

func (g *failureGroup) add(f Failure) {
	g.total++
	f.Count = g.counts[f.Client] + 1
	if f.Count > 1 || len(g.counts) < maxClientsCounted {
		g.counts[f.Client] = f.Count
	}
	others := slices.DeleteFunc(g.latest, func(old Failure) bool { return old.Client == f.Client })
	g.latest = slices.Insert(others[:min(len(others), maxClientsShown-1)], 0, f)
}

// failureLog remembers the latest failures. They are grouped, so that one that all nodes meet hides no other.
type failureLog struct {
	mu     sync.Mutex
	groups []*failureGroup // latest first
}

func (l *failureLog) note(p *pull, result string, err error) {
	f := Failure{
		Time:      time.Now(),
		Reference: p.subject(),
		Client:    hostOf(p.request),
		Result:    result,
		Cause:     fmt.Sprintf("%.500s", err),
	}
	if p.route.kind == blobRoute && p.route.ref.Digest != "" {
		f.Reference = p.route.ref.Repo.String()
		f.Blob = p.route.ref.Digest
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.moveToFront(failureKind{reference: f.Reference, blob: f.Blob, result: result}).add(f)
}

// moveToFront returns the group of a kind, which it makes if there is none. The caller holds l.mu.
func (l *failureLog) moveToFront(kind failureKind) (group *failureGroup) {
	if i := slices.IndexFunc(l.groups, func(g *failureGroup) bool { return g.kind == kind }); i >= 0 {
		group = l.groups[i]
		l.groups = slices.Delete(l.groups, i, i+1)
	} else {
		group = &failureGroup{kind: kind, counts: map[string]int{}}
	}
	l.groups = slices.Insert(l.groups[:min(len(l.groups), maxFailureGroups-1)], 0, group)
	return group
}

// recent gives the latest kind of failure first, with the entries of each kind together.
func (l *failureLog) recent() []Failure {
	l.mu.Lock()
	defer l.mu.Unlock()
	failures := []Failure{}
	for _, group := range l.groups {
		for _, f := range group.latest {
			f.Clients = len(group.counts)
			f.Total = group.total
			failures = append(failures, f)
		}
	}
	return failures
}
