package shared

import "github.com/larder/larder/registry/oci"

// maxMissing need only cover the second or so until the warm lists have taken note.
const maxMissing = 10_000

// IsMissing reports whether the last recent call that concerned d found no valid object.
func (s *ObjectStore) IsMissing(d oci.Digest) bool { return s.missing.Contains(d) }

// Misses rises whenever [ObjectStore.IsMissing] becomes true of a digest.
func (s *ObjectStore) Misses() int64 { return s.misses.Load() }

func (s *ObjectStore) noteMissing(d oci.Digest) {
	known, _ := s.missing.ContainsOrAdd(d, struct{}{})
	if !known {
		s.misses.Add(1)
	}
}
