package storage

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
)

func save(t *testing.T, s *Store, kind, key, content string) {
	t.Helper()
	require.NoError(t, s.SaveDocument(kind, key, []byte(content)))
}

// backupsOf returns the content of each backup, by "KIND KEY".
func backupsOf(t *testing.T, s *Store) map[string]string {
	t.Helper()
	backups, invalid, err := s.folder.readBackups()
	require.NoError(t, err)
	require.Empty(t, invalid)
	found := map[string]string{}
	for _, d := range backups {
		found[d.kind+" "+d.key] = string(d.content)
	}
	return found
}

func TestBackupsFollowTheSelectedDocuments(t *testing.T) {
	s := mustOpen(t, t.TempDir(), 8*mib)
	defer mustClose(t, s)
	s.KeepBackups("lists")
	oddKey := "api\"/../\n\xff " + strings.Repeat("x", 400)
	save(t, s, "lists", oddKey, "first")
	save(t, s, "lists", oddKey, "two\nlines")
	save(t, s, "grants", "api", "another kind")
	require.Equal(t, map[string]string{"lists " + oddKey: "two\nlines"}, backupsOf(t, s))

	require.NoError(t, s.SaveDocument("lists", oddKey, nil))
	require.Empty(t, backupsOf(t, s))
}

func TestBackupsCountAgainstTheLimit(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir, 8*mib)
	save(t, s, "lists", "api", strings.Repeat("x", 100*kib))
	without := s.Usage().Records
	s.KeepBackups("lists")
	require.InDelta(t, without+100*kib, s.Usage().Records, 8*kib)
	mustClose(t, s)

	s = mustOpen(t, dir, 8*mib)
	defer mustClose(t, s)
	require.InDelta(t, without+100*kib, s.Usage().Records, 8*kib)
}

func TestKeepBackupsCatchesUpAndRewritesOnlyWhatDiffers(t *testing.T) {
	disk := &fakeDisk{}
	s := disk.open(t, 8*mib)
	s.KeepBackups("lists")
	for _, key := range []string{"api-same", "api-edited", "api-deleted", "api-rotten"} {
		save(t, s, "lists", key, "old")
	}
	mustClose(t, s)

	// Until KeepBackups is called, the store acts like a release that has no backups.
	s = disk.open(t, 8*mib)
	defer mustClose(t, s)
	save(t, s, "lists", "api-edited", "new")
	save(t, s, "lists", "api-added", "new")
	require.NoError(t, s.SaveDocument("lists", "api-deleted", nil))
	rotten := document{kind: "lists", key: "api-rotten", content: []byte("old")}
	path := filepath.Join(s.folder.backups(), rotten.backupName())
	require.NoError(t, os.WriteFile(path, append(rotten.encodeBackup(), '!'), 0o600))

	s.KeepBackups("lists")
	require.Equal(t, map[string]string{
		"lists api-same":   "old",
		"lists api-edited": "new",
		"lists api-added":  "new",
		"lists api-rotten": "old",
	}, backupsOf(t, s))
	require.Contains(t, strings.Join(disk.logLines(), ""), "key=api-edited")

	disk.takeCalls()
	s.KeepBackups("lists")
	require.Empty(t, disk.takeCalls())
}

func TestABackupIsDurableAndAFailedSaveChangesNeitherFile(t *testing.T) {
	disk := &fakeDisk{}
	s := disk.open(t, 8*mib)
	defer mustClose(t, s)
	s.KeepBackups("lists")
	save(t, s, "lists", "a", "first")
	disk.takeCalls()
	save(t, s, "lists", "a", "old")
	require.Equal(t, []string{"write partial", "sync partial", "rename to backups", "sync backups/"}, disk.takeCalls())

	for _, step := range []string{"write partial", "sync partial", "update"} {
		disk.failOn(step, syscall.EIO)
		require.ErrorIs(t, s.SaveDocument("lists", "a", fmt.Append(nil, "new at ", step)), syscall.EIO)
		documents, err := s.Documents("lists")
		require.NoError(t, err)
		require.Equal(t, "old", string(documents["a"]))
		require.Equal(t, map[string]string{"lists a": "old"}, backupsOf(t, s))
	}
}

func TestBackupsThatDoNotFitAreWrittenOnceThereIsRoom(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		disk := &fakeDisk{size: gib}
		s := disk.open(t, 8*mib)
		defer mustClose(t, s)
		save(t, s, "lists", "a", "{}")
		disk.fill()
		s.KeepBackups("lists")
		require.Empty(t, backupsOf(t, s))

		disk.set(func() { disk.foreign = 0 })
		time.Sleep(tidyInterval + time.Second)
		require.Equal(t, map[string]string{"lists a": "{}"}, backupsOf(t, s))
	})
}

func TestBackupsThatTheDiskFailsAreWrittenLater(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		disk := &fakeDisk{}
		s := disk.open(t, 8*mib)
		defer mustClose(t, s)
		save(t, s, "lists", "a", "{}")
		disk.failOn("write partial", syscall.EIO)
		s.KeepBackups("lists")
		require.EqualValues(t, 1, s.Usage().DiskFaults)

		disk.set(func() { disk.fail = nil })
		time.Sleep(tidyInterval + time.Second)
		require.Equal(t, map[string]string{"lists a": "{}"}, backupsOf(t, s))
	})
}

func TestSavedDocumentIsNotReportedAsRefused(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		disk := &fakeDisk{}
		s := disk.open(t, 8*mib)
		defer mustClose(t, s)
		s.KeepBackups("lists")
		disk.failOn("rename to backups", syscall.EIO)
		save(t, s, "lists", "a", "{}")
		time.Sleep(tidyInterval + time.Second)
		require.Empty(t, backupsOf(t, s))

		disk.set(func() { disk.fail = nil })
		time.Sleep(tidyInterval)
		require.Equal(t, map[string]string{"lists a": "{}"}, backupsOf(t, s))
	})
}
