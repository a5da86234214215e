package rig

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
)

// BlobFile is where a data folder keeps d.
func BlobFile(dir string, d oci.Digest) string {
	return filepath.Join(dir, "blobs", strings.Replace(string(d), ":", "/", 1))
}

// Partials lists the unfinished downloads in a data folder.
// It leaves out the drafts of records and backups, which come and go beside them at any time.
func Partials(dir string) []string {
	names, _ := filepath.Glob(filepath.Join(dir, "partial", "download-*"))
	return names
}

// FolderSize adds up the files and folders under dir.
func FolderSize(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil { // It may have been evicted since.
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

// File writes a temporary file and returns its path.
func File(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}
