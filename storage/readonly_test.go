package storage

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/oci"
)

// filesOf returns the digest of each file in dir, by path.
func filesOf(t *testing.T, dir string) map[string]oci.Digest {
	files := map[string]oci.Digest{}
	err := filepath.WalkDir(dir, func(path string, file fs.DirEntry, err error) error {
		if err != nil || file.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = oci.DigestOf(data)
		return err
	})
	require.NoError(t, err)
	return files
}

func requireReadable(t *testing.T, s *Store, d oci.Digest) {
	t.Helper()
	_, held := s.Holding(app, d, AsBlob)
	require.True(t, held)
	file, err := s.Read(d)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func requireRefusesChanges(t *testing.T, s *Store) {
	t.Helper()
	d, body := content(99, 100)
	s.SetTag(TagName{Repo: app, Tag: "new"}, s.digests()[0])
	for _, err := range []error{s.Put(d, body, byApp), s.SaveDocument("lists", "b", body), s.Sync(), s.CheckRoom(0)} {
		require.ErrorIs(t, err, ErrReadOnly)
		require.Equal(t, oci.NoSpace, oci.KindOf(err))
	}
	require.Zero(t, s.Release(app, s.digests()[0]))
	require.Equal(t, "the volume is read-only", s.Usage().Constraint())
	require.Zero(t, s.Usage().Pinnable())
}

func TestAReadOnlyVolumeServesWhatItHoldsAndChangesNothing(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		disk := &fakeDisk{}
		s := disk.open(t, 4*mib)
		d := put(t, s, 1, 2*mib)
		save(t, s, "lists", "a", "{}")
		require.False(t, s.ReadOnly())
		mustClose(t, s)
		require.NoError(t, os.WriteFile(s.folder.path("partial", "leftover"), nil, 0o600))
		before := filesOf(t, disk.dir)

		disk.readOnly = true
		s = disk.open(t, mib) // Over its limit, but nothing can be evicted.
		require.True(t, s.ReadOnly())
		s.KeepBackups("lists")
		requireRefusesChanges(t, s)
		time.Sleep(10 * time.Minute)
		requireReadable(t, s, d)
		require.Equal(t, map[string]string{"a": "{}"}, documentsOf(t, s, "lists"))
		mustClose(t, s)

		require.Equal(t, before, filesOf(t, disk.dir))
		require.Len(t, disk.logLines(), 1)
		require.Contains(t, disk.logLines()[0], "the volume is read-only")
	})
}

func TestAnEmptyReadOnlyVolumeOpens(t *testing.T) {
	s := (&fakeDisk{readOnly: true}).open(t, mib)
	defer mustClose(t, s)
	require.Empty(t, documentsOf(t, s, "lists"))
	require.ErrorIs(t, s.CheckRoom(1), ErrReadOnly)
}

func TestAVolumeThatTurnsReadOnlyIsServedUntilItCanBeWrittenAgain(t *testing.T) {
	for name, turn := range map[string]func(*fakeDisk){
		"remounted":       func(d *fakeDisk) { d.set(func() { d.readOnly = true }) },
		"refusing writes": func(d *fakeDisk) { d.failOn("", syscall.EROFS) },
	} {
		t.Run(name, func(t *testing.T) {
			virtualtime.Test(t, func(t *testing.T) {
				disk := &fakeDisk{}
				s := disk.open(t, mib)
				d := put(t, s, 1, 100)
				require.NoError(t, s.Sync())

				turn(disk)
				requireRefusesChanges(t, s)
				time.Sleep(10 * time.Minute)
				requireReadable(t, s, d)
				require.False(t, s.ReadOnly())
				require.Len(t, disk.logLines(), 1)

				disk.set(func() {
					disk.readOnly = false
					disk.fail = nil
				})
				time.Sleep(upkeepInterval + time.Second)
				put(t, s, 2, 100)
				mustClose(t, s)

				s = disk.open(t, mib)
				defer mustClose(t, s)
				tag := s.Tag(TagName{Repo: app, Tag: "new"})
				require.Equal(t, d, tag.Latest, "what could not be saved then is saved later")
			})
		})
	}
}
