package storage

import (
	"iter"
	"runtime"
)

// batchSize is how many entries are dealt with before s.mu, which every hit needs, is let go of.
const batchSize = 256

// scan ranges over one of the store's tables. The caller holds s.mu, and scan lets go of it between batches.
// So an entry that is added or removed meanwhile may or may not be seen.
func scan[K comparable, V any](s *Store, table map[K]V) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		var seen int
		for key, value := range table {
			if !yield(key, value) {
				return
			}
			seen++
			if seen%batchSize == 0 {
				s.letHitsIn()
			}
		}
	}
}

func (s *Store) letHitsIn() {
	s.mu.Unlock()
	runtime.Gosched() // Or this goroutine would get the lock again before any that waits.
	s.mu.Lock()
}
