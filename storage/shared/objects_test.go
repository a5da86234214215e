package shared

import (
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

var (
	app       = storage.Holding{Repo: oci.Repo{Host: "up.test", Name: "app"}, Open: true}
	neighbour = storage.Holding{Repo: oci.Repo{Host: "up.test", Name: "neighbour"}}
	stranger  = storage.Holding{Repo: oci.Repo{Host: "other.test", Name: "app"}}
)

// Content over the size of a manifest is uploaded as a stream, and the rest in one call.
var contentOfEachSize = []string{"small", strings.Repeat("x", oci.MaxManifestSize+1)}

// add uploads content with its holdings.
func (v volume) add(content string, holdings ...storage.Holding) oci.Digest {
	v.t.Helper()
	d := oci.DigestOf([]byte(content))
	_, err := v.Write(v.t.Context(), d, strings.NewReader(content), int64(len(content)))
	require.NoError(v.t, err)
	for _, h := range holdings {
		require.NoError(v.t, v.Hold(v.t.Context(), d, h))
	}
	return d
}

// holdings returns what the repository app is told of d.
func (v volume) holdings(d oci.Digest, role storage.Role) []storage.Holding {
	v.t.Helper()
	_, holdings, err := v.Find(v.t.Context(), app.Repo, d, role)
	require.NoError(v.t, err)
	return holdings
}

func TestContentIsUploadedOnceAndReadFromAnOffset(t *testing.T) {
	v := newVolume(t)
	for _, content := range contentOfEachSize {
		d := oci.DigestOf([]byte(content))
		for _, first := range []bool{true, false} {
			wrote, err := v.Write(t.Context(), d, strings.NewReader(content), int64(len(content)))
			require.NoError(t, err)
			require.Equal(t, first, wrote)
		}

		size, _, err := v.Find(t.Context(), app.Repo, d, storage.AsBlob)
		require.NoError(t, err)
		require.EqualValues(t, len(content), size)

		body, err := v.Read(t.Context(), d, 2)
		require.NoError(t, err)
		rest, err := io.ReadAll(body)
		require.NoError(t, err)
		require.NoError(t, body.Close())
		require.Equal(t, oci.DigestOf([]byte(content[2:])), oci.DigestOf(rest))
	}
}

func TestWrongBytesAreNotUploaded(t *testing.T) {
	v := newVolume(t)
	d := oci.DigestOf([]byte("something else"))
	for _, content := range contentOfEachSize {
		wrote, err := v.Write(t.Context(), d, strings.NewReader(content), int64(len(content)))
		require.ErrorIs(t, err, errWrongBytes)
		require.False(t, wrote)
	}

	require.NoFileExists(t, v.file(dataOf(d)))
	leftovers, err := filepath.Glob(v.file("uploads/*"))
	require.NoError(t, err)
	require.Empty(t, leftovers)
	require.NoError(t, v.Err(), "the fault is not the store's")
}

func TestFindHidesTheNamesOfOtherRepositories(t *testing.T) {
	v := newVolume(t)
	second := storage.Holding{Repo: oci.Repo{Host: "up.test", Name: "second"}}
	d := v.add("content", app, neighbour, second, stranger)

	want := []storage.Holding{app, {Repo: oci.Repo{Host: "up.test"}}, {}}
	require.ElementsMatch(t, want, v.holdings(d, storage.AsBlob))
	require.Empty(t, v.holdings(d, storage.AsManifest))
	require.Empty(t, v.holdings(oci.DigestOf([]byte("absent")), storage.AsBlob))
}

func TestManifestKeepsItsMediaType(t *testing.T) {
	v := newVolume(t)
	manifest := storage.Holding{Repo: app.Repo, MediaType: "application/example"}
	d := v.add("{}", manifest)
	require.Equal(t, []storage.Holding{manifest}, v.holdings(d, storage.AsManifest))
}

func TestVerifyDeletesOnlyWrongBytes(t *testing.T) {
	v := newVolume(t)
	d := v.add("content", app)
	verify := func() bool {
		valid, err := v.Verify(t.Context(), d)
		require.NoError(t, err)
		return valid
	}
	require.True(t, verify())
	require.FileExists(t, v.file(dataOf(d)))

	v.plant(dataOf(d), "CONTENT")
	require.False(t, verify())
	require.Empty(t, v.holdings(d, storage.AsBlob))
	require.False(t, verify(), "an absent object is not valid")
	require.NoError(t, v.Err())
}

func TestBytesGoWithTheLastHoldingUnlessPinned(t *testing.T) {
	v := newVolume(t)
	d := v.add("content", app, stranger)
	require.NoError(t, v.Release(t.Context(), app.Repo, d))
	require.Equal(t, []storage.Holding{{}}, v.holdings(d, storage.AsBlob))

	v.pin("list", d)
	require.NoError(t, v.Release(t.Context(), stranger.Repo, d))
	require.FileExists(t, v.file(dataOf(d)))

	v.pin("list")
	require.NoError(t, v.Release(t.Context(), stranger.Repo, d))
	require.NoDirExists(t, v.file(folderOf(d)))
	require.NoError(t, v.Release(t.Context(), stranger.Repo, d))
}
