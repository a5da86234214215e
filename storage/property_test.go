package storage

import (
	"errors"
	"flag"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/larder/larder/registry/oci"
)

// machine drives a store, and knows what must be in it.
type machine struct {
	store   *Store
	dir     string
	bodies  map[oci.Digest][]byte
	fills   map[oci.Digest]*Fill
	readers []*File
	pins    map[string][]oci.Digest
	held    map[oci.Digest]bool // as of the last check
}

func TestStoreUnderRandomUse(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir := filepath.Join(root, "store")
		require.NoError(t, os.RemoveAll(dir))
		m := &machine{
			store:  mustOpen(t, dir, minSize),
			dir:    dir,
			bodies: map[oci.Digest][]byte{},
			fills:  map[oci.Digest]*Fill{},
			pins:   map[string][]oci.Digest{},
		}
		for id, size := range []int{9, 4096, 50_000, 150_000, 200_000, 250_000, 300_000, 400_000, 2_000_000} {
			d, body := content(id, size)
			m.bodies[d] = body
		}
		defer func() { m.close(t) }()
		t.Repeat(map[string]func(*rapid.T){
			"":             m.check,
			"begin":        m.begin,
			"end":          m.end,
			"put":          m.put,
			"read":         m.read,
			"stop reading": m.stopReading,
			"pin":          m.pin,
			"restart":      m.restart,
		})
	})
}

func pick[V any](t *rapid.T, from map[oci.Digest]V) oci.Digest {
	return rapid.SampledFrom(slices.Sorted(maps.Keys(from))).Draw(t, "digest")
}

func (m *machine) begin(t *rapid.T) {
	d := pick(t, m.bodies)
	body, before := m.bodies[d], m.store.Usage()
	f, err := m.store.Create(d, int64(len(body)), byApp)
	switch {
	case m.fills[d] != nil:
		require.ErrorIs(t, err, ErrFilling)
	case err != nil:
		require.Equal(t, oci.NoSpace, oci.KindOf(err))
		require.Equal(t, before.Evictions, m.store.Usage().Evictions, "evicted in vain")
		tooLarge := Footprint(int64(len(body))) > m.store.Usage().free()
		require.True(t, len(m.readers) > 0 || tooLarge, "refused although there was room")
	default:
		m.fills[d] = f
		// Everything but the first bytes, in any order.
		cut := rapid.IntRange(5, len(body)-1).Draw(t, "cut")
		for _, part := range rapid.Permutation([][2]int{{4, cut}, {cut, len(body)}}).Draw(t, "order") {
			_, err := f.WriteAt(body[part[0]:part[1]], int64(part[0]))
			require.NoError(t, err)
		}
	}
}

func (m *machine) end(t *rapid.T) {
	if len(m.fills) == 0 {
		return
	}
	d := pick(t, m.fills)
	f := m.fills[d]
	delete(m.fills, d)
	switch rapid.SampledFrom([]string{"valid", "valid", "valid", "corrupt", "incomplete", "abort"}).Draw(t, "ending") {
	case "valid":
		_, err := f.WriteAt(m.bodies[d][:4], 0)
		require.NoError(t, errors.Join(err, f.Commit()))
		require.True(t, stored(m.store, d))
	case "corrupt":
		_, err := f.WriteAt([]byte("oops"), 0)
		require.NoError(t, err)
		fallthrough
	case "incomplete":
		require.Equal(t, oci.Corrupt, oci.KindOf(f.Commit()))
	default:
		f.Abort(io.ErrUnexpectedEOF)
	}
}

func (m *machine) put(t *rapid.T) {
	m.begin(t)
	m.end(t)
}

func (m *machine) read(t *rapid.T) {
	d := pick(t, m.bodies)
	file, err := m.store.Read(d)
	if !m.held[d] {
		require.ErrorIs(t, err, fs.ErrNotExist)
		return
	}
	require.NoError(t, err)
	body, err := io.ReadAll(file)
	require.NoError(t, err)
	require.Equal(t, d, oci.DigestOf(body))
	m.readers = append(m.readers, file)
}

func (m *machine) stopReading(t *rapid.T) {
	if len(m.readers) > 0 {
		require.NoError(t, m.readers[0].Close())
		m.readers = m.readers[1:]
	}
}

func (m *machine) pin(t *rapid.T) {
	name := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "pin")
	if rapid.Bool().Draw(t, "release") {
		delete(m.pins, name)
		m.store.Unpin(name)
		return
	}
	m.pins[name] = []oci.Digest{pick(t, m.bodies), pick(t, m.bodies)}
	m.store.SetPin(name, Pin{Digests: m.pins[name]})
}

func (m *machine) close(t *rapid.T) {
	for _, f := range m.fills {
		f.Abort(io.ErrUnexpectedEOF)
	}
	clear(m.fills)
	for len(m.readers) > 0 {
		m.stopReading(t)
	}
	require.NoError(t, m.store.Close())
}

func (m *machine) restart(t *rapid.T) {
	m.close(t)
	m.store = mustOpen(t, m.dir, minSize)
}

func (m *machine) check(t *rapid.T) {
	require.NoError(t, m.store.Sync())
	spared := slices.Concat(slices.Collect(maps.Values(m.pins))...)
	var want Usage
	held := map[oci.Digest]bool{}
	for d, body := range m.bodies {
		_, recorded := m.store.Holding(app, d, AsBlob)
		held[d] = stored(m.store, d)
		require.Equal(t, held[d], recorded, "files and records disagree")
		open := slices.ContainsFunc(m.readers, func(f *File) bool { return f.entry.digest == d })
		if m.held[d] && (open || slices.Contains(spared, d)) {
			require.True(t, held[d], "evicted while pinned or open")
		}
		space := Footprint(int64(len(body)))
		if held[d] {
			want.Stored += space
			if slices.Contains(spared, d) {
				want.Pinned += space
			} else if m.store.entries[d].readers == 0 {
				want.evictable = want.evictable.plus(room{bytes: space, files: 1})
			}
		}
		if m.fills[d] != nil {
			want.Reserved += space
		}
	}
	m.held = held
	got := m.store.Usage()
	require.Equal(t, want, Usage{Stored: got.Stored, Pinned: got.Pinned, Reserved: got.Reserved, evictable: got.evictable})

	var onDisk int64
	require.NoError(t, filepath.Walk(m.dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			onDisk += info.Size()
		}
		return err
	}))
	require.LessOrEqual(t, onDisk, int64(minSize))
}
