package lists

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrAmbiguous is the error for a name that fits several lists.
var ErrAmbiguous = errors.New("the name fits several lists")

// Find completes a key whose source and namespace may be empty. A list with exactly
// that key comes first, and a bare name is the key of the API's list.
func (s *Store) Find(partial Key) (Key, error) {
	exact := partial
	exact.Source = cmp.Or(partial.Source, FromAPI)
	if s.Get(exact).Exists() {
		return exact, nil
	}

	found := s.keysThatFit(partial)
	switch len(found) {
	case 0:
		return Key{}, NotFound(FullName(partial))
	case 1:
		return found[0], nil
	}
	slices.SortFunc(found, Compare)
	var names []string
	for _, key := range found {
		names = append(names, fmt.Sprintf("%s (%s)", FullName(key), key.Source))
	}
	return Key{}, fmt.Errorf("%w: %s; choose one by namespace or source", ErrAmbiguous, strings.Join(names, ", "))
}

func (s *Store) keysThatFit(partial Key) (found []Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, record := range s.records {
		sameSource := partial.Source == "" || partial.Source == key.Source
		sameNamespace := partial.Namespace == "" || partial.Namespace == key.Namespace
		if key.Name == partial.Name && sameSource && sameNamespace && record.Exists() {
			found = append(found, key)
		}
	}
	return found
}
