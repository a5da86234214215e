package registry

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

const maxFailures = 50

// Failure is the latest of a run of requests that failed in the same way.
type Failure struct {
	Time      time.Time `json:"time"`
	Reference string    `json:"reference"`
	Client    string    `json:"client"`
	Result    string    `json:"result"`
	Cause     string    `json:"cause"`
	Count     int       `json:"count"`
}

// failureLog remembers the latest failures.
type failureLog struct {
	mu       sync.Mutex
	failures []Failure
}

func (l *failureLog) note(p *pull, result string, err error) {
	f := Failure{
		Time:      time.Now(),
		Reference: p.subject(),
		Client:    hostOf(p.request),
		Result:    result,
		Cause:     fmt.Sprintf("%.500s", err),
		Count:     1,
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.failures, func(old Failure) bool {
		return old.Reference == f.Reference && old.Result == f.Result
	})
	if i >= 0 {
		f.Count += l.failures[i].Count
		l.failures = slices.Delete(l.failures, i, i+1)
	}
	l.failures = slices.Insert(l.failures[:min(len(l.failures), maxFailures-1)], 0, f)
}

// recent gives the latest first.
func (l *failureLog) recent() []Failure {
	l.mu.Lock()
	defer l.mu.Unlock()
	return append([]Failure{}, l.failures...)
}
