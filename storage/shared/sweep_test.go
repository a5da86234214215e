package shared

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
)

const objectSize = 1000

// addAged uploads objectSize bytes that were last used so long ago.
func (v volume) addAged(letter string, age time.Duration) oci.Digest {
	v.t.Helper()
	d := v.add(strings.Repeat(letter, objectSize))
	v.age(dataOf(d), age)
	return d
}

func spareNothing(oci.Digest) bool { return false }

func TestSweepDeletesTheLeastRecentlyUsed(t *testing.T) {
	v := newVolume(t)
	usedAgain := v.addAged("a", 3*time.Hour)
	old := v.addAged("b", 2*time.Hour)
	recent := v.addAged("c", time.Hour)
	require.NoError(t, v.Hold(t.Context(), usedAgain, app))

	const limit = 2*objectSize + objectSize/2
	used, err := v.Sweep(t.Context(), limit, spareNothing)

	require.NoError(t, err)
	require.Less(t, used, int64(limit))
	require.NoDirExists(t, v.file(folderOf(old)))
	require.FileExists(t, v.file(dataOf(usedAgain)))
	require.FileExists(t, v.file(dataOf(recent)))
}

func TestSweepSparesPinsEvenOverTheLimit(t *testing.T) {
	v := newVolume(t)
	pinned := v.addAged("a", 3*time.Hour)
	spared := v.addAged("b", 2*time.Hour)
	cached := v.addAged("c", time.Hour)
	v.pin("list", pinned)

	used, err := v.Sweep(t.Context(), 0, func(d oci.Digest) bool { return d == spared })

	require.NoError(t, err)
	require.FileExists(t, v.file(dataOf(pinned)))
	require.FileExists(t, v.file(dataOf(spared)))
	require.NoFileExists(t, v.file(dataOf(cached)))
	require.EqualValues(t, 2*objectSize, used)
}

func TestSweepDeletesAbandonedUploadsButNoUnknownFile(t *testing.T) {
	v := newVolume(t)
	v.plant("content/foreign/file", "not Larder's")
	v.plant("uploads/running", "bytes")
	v.plant("uploads/abandoned", "bytes")
	v.age("uploads/abandoned", abandonedAfter+time.Hour)

	used, err := v.Sweep(t.Context(), 0, spareNothing)

	require.NoError(t, err)
	require.Zero(t, used)
	require.FileExists(t, v.file("content/foreign/file"))
	require.FileExists(t, v.file("uploads/running"))
	require.NoFileExists(t, v.file("uploads/abandoned"))
}
