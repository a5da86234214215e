package storage

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
)

func TestUploadedContentIsPinnedWhileTheObjectStoreIsDown(t *testing.T) {
	const size = 300 << 10
	s := mustOpen(t, t.TempDir(), minSize)
	defer mustClose(t, s)
	before := put(t, s, 1, size)
	during := put(t, s, 2, size)
	s.SetPin("p", Pin{Digests: []oci.Digest{before, during}})
	s.SetUploaded(before, true)
	require.Equal(t, Footprint(size), s.Usage().Pinned)

	s.SetObjectStoreUp(false)
	s.SetUploaded(during, true)
	require.Equal(t, 2*Footprint(size), s.Usage().Pinned)
	large, body := content(3, 2*size)
	require.Equal(t, oci.NoSpace, oci.KindOf(s.Put(large, body, byApp)))
	require.True(t, stored(s, before))
	require.True(t, stored(s, during))

	s.SetObjectStoreUp(true)
	require.Zero(t, s.Usage().Pinned)
	require.NoError(t, s.Put(large, body, byApp))
	require.False(t, stored(s, before))
}
