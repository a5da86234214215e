package storage

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/larder/larder/registry/oci"
)

// Item describes stored content. Looking at one does not count as a use.
type Item struct {
	Size    int64
	LastUse time.Time
	Holders int
}

// Peek describes d, if it is stored.
func (s *Store) Peek(d oci.Digest) (Item, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[d]; e != nil && len(e.Holdings) > 0 {
		return Item{Size: e.Size, LastUse: time.UnixMilli(e.LastUse), Holders: len(e.Holdings)}, true
	}
	return Item{}, false
}

// PeekHolding is Holding, but does not count as a use.
func (s *Store) PeekHolding(repo oci.Repo, d oci.Digest, role Role) (Holding, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[d]; e != nil {
		if i := e.Holdings.index(repo, role); i >= 0 {
			return e.Holdings[i], true
		}
	}
	return Holding{}, false
}

// Holdings lists the holdings of stored content.
func (s *Store) Holdings(d oci.Digest) []Holding {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[d]; e != nil {
		return slices.Clone(e.Holdings)
	}
	return nil
}

// Manifests lists every holding of a manifest.
func (s *Store) Manifests() (refs []oci.Reference) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range scan(s, s.entries) {
		for _, h := range e.Holdings {
			if h.Role() == AsManifest {
				refs = append(refs, oci.Reference{Repo: h.Repo, Digest: e.digest})
			}
		}
	}
	return refs
}

// Release ends repo's holdings of d, unless d is pinned or the volume is read-only. With the last holding
// the file goes too. It returns the bytes freed.
func (s *Store) Release(repo oci.Repo, d oci.Digest) int64 {
	s.layout.Lock()
	defer s.layout.Unlock()
	s.mu.Lock()
	e := s.entries[d]
	if e == nil || s.pins.counts[d].permanent > 0 || s.usage.ReadOnly {
		s.mu.Unlock()
		return 0
	}
	others := slices.DeleteFunc(slices.Clone(e.Holdings), func(h Holding) bool { return h.Repo == repo })
	if len(others) > 0 {
		e.Holdings = others
		s.unsaved.blobs[d] = true
		s.mu.Unlock()
		return 0
	}
	s.remove(e)
	s.mu.Unlock()
	s.unlink(e)
	return e.Size
}

// Download describes a fill that is under way.
type Download struct {
	Repository string     `json:"repository"`
	Digest     oci.Digest `json:"digest"`
	Size       int64      `json:"size"` // or UnknownSize
	Arrived    int64      `json:"arrived"`
	Clients    int        `json:"clients"`
}

// Downloads lists the fills under way, largest first.
func (s *Store) Downloads() []Download {
	s.mu.Lock()
	fills := slices.Collect(maps.Values(s.fills))
	s.mu.Unlock()
	downloads := []Download{}
	for _, f := range fills {
		d := Download{Repository: f.Holdings()[0].Repo.String(), Digest: f.digest, Clients: int(f.followers.Load())}
		f.mu.Lock()
		d.Size = f.size
		d.Arrived = f.arrived
		f.mu.Unlock()
		downloads = append(downloads, d)
	}
	slices.SortFunc(downloads, func(a, b Download) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.Digest, b.Digest))
	})
	return downloads
}
