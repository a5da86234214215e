package files

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/replica"
)

func watch(t *testing.T, root string) (*Watcher, *lists.Store) {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	disk, err := storage.Open(t.TempDir(), 1<<30, log)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, disk.Close()) })
	store, err := lists.Open(disk)
	require.NoError(t, err)
	return NewWatcher([]string{root}, lists.Editor{Store: store, Replicas: replica.Solo(store)}, log), store
}

func TestListFollowsItsFileButNotAMistake(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "base.txt")
	watcher, store := watch(t, folder)
	after := func(content string) lists.Record {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		watcher.Scan(t.Context())
		return store.Get(keyOf(path))
	}

	require.False(t, after("# Nothing yet\n").Exists())
	require.Len(t, after("up.test/a:v1\n").Images, 1)
	mistaken := after("up.test/a:v1\nup.test/b::v1\n")
	require.Contains(t, mistaken.SourceError, "base.txt:2")
	require.EqualValues(t, 1, mistaken.Revision)
	require.Empty(t, after("up.test/a:v1\n").SourceError)
	require.Len(t, after("\ufeffup.test/a:v1\r\nup.test/b:v1\r\n").Images, 2)
}

func TestListGoesOnlyWhenItsFileIsKnownToBeGone(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "lists")
	path := filepath.Join(folder, "base.txt")
	require.NoError(t, os.Mkdir(folder, 0o700))
	require.NoError(t, os.WriteFile(path, []byte("up.test/a:v1\n"), 0o600))
	watcher, store := watch(t, folder)
	watcher.Scan(t.Context())

	require.NoError(t, os.RemoveAll(folder))
	watcher.Scan(t.Context())
	watcher.Scan(t.Context())
	require.Contains(t, store.Get(keyOf(path)).SourceError, "no such file")

	require.NoError(t, os.Mkdir(folder, 0o700))
	watcher.Scan(t.Context())
	require.True(t, store.Get(keyOf(path)).Exists(), "an editor may be replacing it")
	watcher.Scan(t.Context())
	require.Empty(t, store.Lists())
}

func TestNewFileThatGivesNoImageIsShown(t *testing.T) {
	folder := t.TempDir()
	watcher, store := watch(t, folder)
	write := func(name, content string) string {
		path := filepath.Join(folder, name)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		watcher.Scan(t.Context())
		return path
	}

	typo := write("typo.txt", "up.test/a::v1\n")
	require.Contains(t, store.Get(keyOf(typo)).SourceError, "typo.txt:1")
	require.Empty(t, watcher.Skipped())

	license := write("LICENSE", "All rights reserved.\n")
	pod := write("pod.yaml", "kind: Pod\n")
	require.Len(t, store.Lists(), 1)
	require.Equal(t, []string{license, pod}, []string{watcher.Skipped()[0].File, watcher.Skipped()[1].File})

	require.NoError(t, os.Remove(license))
	write("pod.yaml", "kind: Pod\nspec: {containers: [{image: up.test/a:v1}]}\n")
	require.Empty(t, watcher.Skipped())
	require.Len(t, store.Get(keyOf(pod)).Images, 1)
}
