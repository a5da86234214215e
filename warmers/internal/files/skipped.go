package files

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/larder/larder/warmers/internal/lists"
)

// Skipped is a file in a watched folder that gave no list, and may not be meant as one.
type Skipped struct {
	File  string `json:"file"`
	Cause string `json:"cause"`
}

// Skipped lists such files by path. It may be called during a scan.
func (w *Watcher) Skipped() []Skipped {
	w.skipped.mu.Lock()
	defer w.skipped.mu.Unlock()
	return slices.SortedFunc(maps.Values(w.skipped.byKey), func(a, b Skipped) int { return strings.Compare(a.File, b.File) })
}

type skippedFiles struct {
	mu    sync.Mutex
	byKey map[lists.Key]Skipped
}

func (s *skippedFiles) add(key lists.Key, file Skipped) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byKey == nil {
		s.byKey = map[lists.Key]Skipped{}
	}
	s.byKey[key] = file
}

func (s *skippedFiles) remove(key lists.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byKey, key)
}

func (s *skippedFiles) keepOnly(present map[lists.Key]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byKey, func(key lists.Key, _ Skipped) bool { return !present[key] })
}
