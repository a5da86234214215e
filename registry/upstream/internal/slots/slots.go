// Package slots limits concurrent requests, and shares them fairly between repositories.
package slots

import (
	"context"
	"slices"
	"sync"
)

// smallShare is what one pull needs: containerd fetches three layers at a time.
const smallShare = 3

// Pool is a number of slots. A free one goes to the waiting repository that holds the
// fewest. The last eighth go only to repositories that hold less than a small share,
// so that one whose requests hang cannot take them all.
type Pool struct {
	size, reserved int

	mu      sync.Mutex
	used    int
	held    map[string]int // by repository
	waiting []*waiter      // oldest first
}

type waiter struct {
	repo    string
	granted chan struct{}
}

// NewPool returns a pool of at least one slot.
func NewPool(size int) *Pool {
	return &Pool{size: max(1, size), reserved: size / 8, held: map[string]int{}}
}

// Used is the number of slots that are taken.
func (p *Pool) Used() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.used
}

// Take waits for a slot, or returns the cause with which ctx has ended. release may be called more than once.
func (p *Pool) Take(ctx context.Context, repo string) (release func(), err error) {
	w := &waiter{repo: repo, granted: make(chan struct{})}
	p.mu.Lock()
	p.waiting = append(p.waiting, w)
	p.grant()
	p.mu.Unlock()

	release = sync.OnceFunc(func() { p.release(repo) })
	select {
	case <-w.granted:
		return release, nil
	case <-ctx.Done():
		if !p.withdraw(w) {
			release()
		}
		return nil, context.Cause(ctx)
	}
}

// withdraw reports false if the waiter has just got its slot.
func (p *Pool) withdraw(w *waiter) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.waiting, w)
	if i >= 0 {
		p.waiting = slices.Delete(p.waiting, i, i+1)
	}
	return i >= 0
}

func (p *Pool) release(repo string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used--
	p.held[repo]--
	if p.held[repo] == 0 {
		delete(p.held, repo)
	}
	p.grant()
}

// grant hands out the free slots. The caller holds p.mu.
func (p *Pool) grant() {
	for p.used < p.size && len(p.waiting) > 0 {
		next := 0
		for i, w := range p.waiting {
			if p.held[w.repo] < p.held[p.waiting[next].repo] {
				next = i
			}
		}
		w := p.waiting[next]
		if p.used >= p.size-p.reserved && p.held[w.repo] >= smallShare {
			return
		}
		p.waiting = slices.Delete(p.waiting, next, next+1)
		p.used++
		p.held[w.repo]++
		close(w.granted)
	}
}
