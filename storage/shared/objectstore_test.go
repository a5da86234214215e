package shared

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
)

// volume is an object store in a folder.
type volume struct {
	*ObjectStore
	t    *testing.T
	root string
}

// unprobedVolume returns an object store in folder that has not been contacted.
func unprobedVolume(t *testing.T, folder string) volume {
	t.Helper()
	store, err := NewObjectStore(t.Context(), "file://"+folder, discard)
	require.NoError(t, err)
	return volume{ObjectStore: store, t: t, root: folder}
}

func newVolume(t *testing.T) volume {
	t.Helper()
	v := unprobedVolume(t, filepath.Join(t.TempDir(), "mounted"))
	require.NoError(t, v.Probe(t.Context(), time.Minute))
	return v
}

// file is where the volume keeps the object of that name.
func (v volume) file(name string) string { return filepath.Join(v.root, name) }

// plant writes an object behind the store's back.
func (v volume) plant(name, content string) {
	v.t.Helper()
	require.NoError(v.t, os.MkdirAll(filepath.Dir(v.file(name)), 0o700))
	require.NoError(v.t, os.WriteFile(v.file(name), []byte(content), 0o600))
}

// age makes the objects that match a pattern look so old.
func (v volume) age(pattern string, age time.Duration) {
	v.t.Helper()
	names, err := filepath.Glob(v.file(pattern))
	require.NoError(v.t, err)
	require.NotEmpty(v.t, names)
	for _, name := range names {
		require.NoError(v.t, os.Chtimes(name, time.Time{}, time.Now().Add(-age)))
	}
}

func TestObjectStoreURLs(t *testing.T) {
	t.Setenv("AZURE_STORAGE_KEY", "")
	for _, url := range []string{
		"file:///folder",
		"s3://bucket",
		"s3://bucket?endpoint=s3.test:8333",
		"gs://bucket/prefix",
		"azblob://container/prefix?account=larder",
		"s3://bucket/prefix?endpoint=http://127.0.0.1:1&region=here&path-style=false",
	} {
		store, err := NewObjectStore(t.Context(), url, discard)
		require.NoError(t, err, url)
		require.Error(t, store.Err(), "it is not used before a probe")
	}

	for url, want := range map[string]string{
		"/folder":                                     "it must be",
		"file://host/folder":                          "it must be",
		"file:///":                                    "it must be",
		"s3:///prefix":                                "it must be",
		"s3://key:secret@bucket:port":                 "it must be",
		"s3://key:secret@bucket":                      "not in the URL",
		"s3://bucket?zone=a":                          `unknown option "zone"`,
		"s3://bucket?path-style=maybe":                "true or false",
		"gs://bucket?region=here":                     `unknown option "region"`,
		"gs://bucket?endpoint=ftp://here":             "endpoint must be",
		"gs://bucket?endpoint=https://me:secret@here": "endpoint must be",
		"azblob://container":                          "add ?account=NAME",
		"azblob://container?account=evil.test/":       "add ?account=NAME",
		"azblob://container?account=larder&endpoint=http://here": "needs the account's key",
	} {
		_, err := NewObjectStore(t.Context(), url, discard)
		require.ErrorContains(t, err, want, url)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestEmptyStoreGetsAFormatFile(t *testing.T) {
	v := newVolume(t)
	content, err := os.ReadFile(v.file("format"))
	require.NoError(t, err)
	require.Equal(t, "larder object store format 1\n", string(content))
	require.NoError(t, v.Err())
}

func TestStoreOfAnotherFormatOrProgramIsRefused(t *testing.T) {
	for _, name := range []string{"format", "content/theirs", "pins/theirs", "uploads/theirs"} {
		v := unprobedVolume(t, t.TempDir())
		v.plant(name, "larder object store format 2\n")
		require.ErrorIs(t, v.Probe(t.Context(), time.Minute), ErrForeign, name)
		require.ErrorIs(t, v.Err(), ErrForeign, name)
	}
}

func TestVolumeThatVanishesIsDownUntilAProbeFindsIt(t *testing.T) {
	v := newVolume(t)
	d := v.add("content", app)
	changes := v.Changes()

	require.NoError(t, os.Rename(v.root, v.root+".away"))
	require.ErrorContains(t, v.Hold(t.Context(), d, app), "format file has gone")
	require.Error(t, v.Probe(t.Context(), time.Minute))
	require.NoDirExists(t, v.root)
	require.Equal(t, changes+1, v.Changes())

	require.NoError(t, os.Rename(v.root+".away", v.root))
	require.Error(t, v.Hold(t.Context(), d, app))
	require.NoError(t, v.Probe(t.Context(), time.Minute))
	require.NoError(t, v.Hold(t.Context(), d, app))
	require.Equal(t, changes+2, v.Changes())
}

func TestNilObjectStoreIsDown(t *testing.T) {
	var none *ObjectStore
	require.Error(t, none.Err())
	require.Zero(t, none.Changes())
	_, err := none.Pins(t.Context())
	require.Error(t, err)
	require.Error(t, none.Hold(t.Context(), oci.DigestOf(nil), app))
}
