package storage

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/oci"
)

var (
	v1       = TagName{Repo: app, Tag: "v1"}
	byOwner  = Holding{Repo: oci.Repo{Host: "up.test", Name: "secret"}}
	longList = `"` + strings.Repeat("image ", 2000) + `"`
)

func checkJSON(_ string, content []byte) error { return json.Unmarshal(content, new(string)) }

func anyHolding(Holding) bool { return true }

// usedFolder is a closed data folder with a pinned and tagged public blob, a private one, a list and a grant.
type usedFolder struct {
	disk            *fakeDisk
	files           folder
	public, private oci.Digest
}

func newUsedFolder(t *testing.T) usedFolder {
	disk := &fakeDisk{size: gib, options: Options{RecoverRecords: true, CheckDocument: checkJSON}}
	s := disk.open(t, 8*mib)
	defer mustClose(t, s)
	s.KeepBackups("lists")
	save(t, s, "lists", "api", longList)
	save(t, s, "grants", "client", `"has no backup"`)
	require.NoError(t, s.Sync()) // What follows is appended to the journal.

	public := put(t, s, 1, 300*kib)
	private, body := content(2, 300*kib)
	require.NoError(t, s.Put(private, body, byOwner))
	s.SetTag(v1, public)
	s.SetPin("kept", Pin{Digests: []oci.Digest{public}, Tags: []PinnedTag{{TagName: v1, Digest: public}}})
	s.SetPin("removed", Pin{Digests: []oci.Digest{private}})
	require.NoError(t, s.Sync())
	s.Unpin("removed")
	return usedFolder{disk: disk, files: s.folder, public: public, private: private}
}

func (f usedFolder) requireRestored(t *testing.T, s *Store) {
	t.Helper()
	requireReadable(t, s, f.public)
	require.Equal(t, []Holding{byApp}, s.Holdings(f.public))
	require.Equal(t, []Holding{byOwner}, s.Holdings(f.private), "private content must stay private")
	require.Equal(t, Tag{Latest: f.public, Whole: f.public}, s.Tag(v1))
	require.Equal(t, []string{"kept"}, s.PinNames(""))
	require.Equal(t, map[string]string{"api": longList}, documentsOf(t, s, "lists"))
}

func rewrite(t *testing.T, path string, change func([]byte) []byte) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data = change(data)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return data
}

func zeroFrom(offset int) func([]byte) []byte {
	return func(data []byte) []byte {
		clear(data[offset:])
		return data
	}
}

func replacing(old, with string) func([]byte) []byte {
	return func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(old), []byte(with)) }
}

// zeroListPages damages only the pages of the bucket of lists.
func zeroListPages(data []byte) []byte {
	page := os.Getpagesize()
	for {
		at := bytes.Index(data, []byte(`api"image`))
		if at < 0 {
			return data
		}
		start := at / page * page
		clear(data[start : start+page])
	}
}

func TestDamagedRecordsAreSetAsideAndRestored(t *testing.T) {
	page := os.Getpagesize()
	for name, damage := range map[string]func([]byte) []byte{
		"empty":                   func([]byte) []byte { return []byte{} },
		"zeroed":                  zeroFrom(0),
		"zeroed pages":            zeroFrom(2 * page),
		"truncated":               func(data []byte) []byte { return data[:2*page] },
		"garbled holding":         replacing(`"holdings":`, `"holdings"?`),
		"zeroed pages of a kind":  zeroListPages,
		"document does not parse": replacing(`"image `, `?image `),
	} {
		t.Run(name, func(t *testing.T) {
			f := newUsedFolder(t)
			damaged := rewrite(t, f.files.records(), damage)
			before := filesOf(t, f.disk.dir)
			_, err := OpenWith(f.disk.dir, 8*mib, quiet, Options{CheckDocument: checkJSON})
			require.ErrorContains(t, err, "records.db is damaged")
			require.ErrorContains(t, err, "--recover-records")
			require.Equal(t, before, filesOf(t, f.disk.dir))

			for range 2 {
				s := f.disk.open(t, 8*mib)
				f.requireRestored(t, s)
				require.True(t, s.Usage().RecordsDamaged)
				mustClose(t, s)
			}
			setAside, err := os.ReadFile(f.files.setAside())
			require.NoError(t, err)
			require.Equal(t, damaged, setAside)
		})
	}
}

func TestTheSetAsideFileCountsUntilItIsRemoved(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		f := newUsedFolder(t)
		require.NoError(t, os.WriteFile(f.files.setAside(), make([]byte, 3*mib), 0o600))
		require.NoError(t, os.WriteFile(f.files.records(), make([]byte, mib), 0o600))
		s := f.disk.open(t, 8*mib)
		defer mustClose(t, s)
		require.InDelta(t, mib, s.Usage().Records, 200*kib, "the older file is replaced")

		require.NoError(t, os.Remove(f.files.setAside()))
		time.Sleep(upkeepInterval + time.Second)
		require.False(t, s.Usage().RecordsDamaged)
		require.Less(t, s.Usage().Records, int64(200*kib))
	})
}

func TestRecoveryThatIsCutShortGoesOnAtTheNextStart(t *testing.T) {
	f := newUsedFolder(t)
	rewrite(t, f.files.records(), zeroFrom(0))
	f.disk.failOn("rename to records.db", syscall.EIO)
	require.NoError(t, os.Rename(f.files.records(), f.files.setAside()))
	_, err := open(f.disk.dir, 8*mib, quiet, f.disk.options, f.disk)
	require.ErrorIs(t, err, syscall.EIO)

	s := mustOpen(t, f.disk.dir, 8*mib)
	defer mustClose(t, s)
	f.requireRestored(t, s)
	require.True(t, s.Usage().RecordsDamaged)
}

func TestABlobThatTheJournalDoesNotCoverIsServedToNobody(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"no journal":         func([]byte) []byte { return nil },
		"line turned public": replacing(`"secret"}`, `"secret"},"open":true`),
	} {
		t.Run(name, func(t *testing.T) {
			f := newUsedFolder(t)
			rewrite(t, f.files.records(), zeroFrom(0))
			rewrite(t, f.files.journal(), damage)
			s := f.disk.open(t, 8*mib)
			defer mustClose(t, s)

			require.True(t, stored(s, f.private))
			require.False(t, s.Reusable(f.private, anyHolding))
			require.False(t, s.Hold(f.private, byApp))
			_, err := s.Read(f.private)
			require.ErrorIs(t, err, fs.ErrNotExist)
		})
	}
}

func TestARottenLineOrBackupCostsOnlyItself(t *testing.T) {
	f := newUsedFolder(t)
	rewrite(t, f.files.records(), zeroFrom(0))
	rewrite(t, f.files.journal(), func(data []byte) []byte {
		return []byte("rot\n" + string(data) + "00000000\tpins\t\"kept\"\t\ntorn")
	})
	require.NoError(t, os.WriteFile(filepath.Join(f.files.backups(), strings.Repeat("0", 64)), []byte("rot"), 0o600))
	s := f.disk.open(t, 8*mib)
	defer mustClose(t, s)
	f.requireRestored(t, s)
}

func TestTheJournalCatchesUpAtTheStartAndStaysSmall(t *testing.T) {
	f := newUsedFolder(t)
	require.NoError(t, os.Remove(f.files.journal())) // As in the folder of a release that has none.
	s := f.disk.open(t, 8*mib)
	for i := range 40 {
		s.SetPin("edited", Pin{Root: oci.Digest(fmt.Sprint(i, strings.Repeat("x", 2*kib)))})
		require.NoError(t, s.Sync())
	}
	s.Unpin("edited")
	mustClose(t, s)
	require.Less(t, sizeOf(f.files.journal()), int64(2*journalSlack))

	rewrite(t, f.files.records(), zeroFrom(0))
	s = f.disk.open(t, 8*mib)
	defer mustClose(t, s)
	f.requireRestored(t, s)
}

func TestFailedRewriteLeavesTheJournal(t *testing.T) {
	f := newUsedFolder(t)
	f.disk.failOn("write records.journal", syscall.EIO)
	mustClose(t, f.disk.open(t, 8*mib))

	rewrite(t, f.files.records(), zeroFrom(0))
	s := f.disk.open(t, 8*mib)
	defer mustClose(t, s)
	f.requireRestored(t, s)
}

func TestJournalCatchesUpAtTheCloseAfterAFailure(t *testing.T) {
	f := newUsedFolder(t)
	s := f.disk.open(t, 8*mib)
	f.disk.failOn("write records.journal", syscall.EIO)
	s.Unpin("kept")
	require.NoError(t, s.Sync())
	f.disk.set(func() { f.disk.fail = nil })
	mustClose(t, s)

	rewrite(t, f.files.records(), zeroFrom(0))
	s = f.disk.open(t, 8*mib)
	defer mustClose(t, s)
	require.Empty(t, s.PinNames(""))
}

func TestFirstJournalKeepsToTheLimit(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir, 8*mib)
	s.SetPin("long", Pin{Root: oci.Digest(strings.Repeat("x", 300*kib))})
	for i := range 10 {
		put(t, s, i, 100*kib)
	}
	mustClose(t, s)
	limit := s.Usage().Used() - sizeOf(s.folder.journal()) + allowance
	require.NoError(t, os.Remove(s.folder.journal())) // As in the full folder of a release that has none.

	s = mustOpen(t, dir, limit)
	defer mustClose(t, s)
	require.NoError(t, s.Sync())
	require.Greater(t, sizeOf(s.folder.journal()), int64(300*kib))
	require.LessOrEqual(t, s.Usage().Used(), limit)
}

func TestRecoveryOnAFullVolumeEvictsAndThenEmptiesTheSetAsideFile(t *testing.T) {
	f := newUsedFolder(t)
	damageAndFill := func() {
		require.NoError(t, os.WriteFile(f.files.records(), make([]byte, mib), 0o600))
		f.disk.fill()
	}

	damageAndFill()
	s := f.disk.open(t, 8*mib)
	require.False(t, stored(s, f.private))
	require.EqualValues(t, mib, sizeOf(f.files.setAside()))
	mustClose(t, s)

	require.NoError(t, os.Remove(f.files.setAside()))
	damageAndFill()
	s = f.disk.open(t, 8*mib)
	defer mustClose(t, s)
	requireReadable(t, s, f.public)
	require.Zero(t, sizeOf(f.files.setAside()))
	require.True(t, s.Usage().RecordsDamaged)
}

func TestDamagedRecordsOnAReadOnlyVolumeAreServedFromTheBackups(t *testing.T) {
	f := newUsedFolder(t)
	rewrite(t, f.files.records(), zeroFrom(0))
	before := filesOf(t, f.disk.dir)
	f.disk.readOnly = true
	s := f.disk.open(t, 8*mib)
	f.requireRestored(t, s)
	require.True(t, s.Usage().RecordsDamaged)
	mustClose(t, s)
	require.Equal(t, before, filesOf(t, f.disk.dir))
}

func TestRecordsThatCannotBeOpenedAreNotTakenForDamaged(t *testing.T) {
	f := newUsedFolder(t)
	require.NoError(t, os.Remove(f.files.records()))
	require.NoError(t, os.Symlink("records.db", f.files.records()))
	_, err := open(f.disk.dir, 8*mib, quiet, f.disk.options, f.disk)
	require.ErrorIs(t, err, syscall.ELOOP)
	require.NoFileExists(t, f.files.setAside())
}
