package storage

import (
	"io"
	"maps"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
)

// putMany stores small blobs without the syncs that Put would spend minutes on.
func putMany(t testing.TB, s *Store, count int) (digests []oci.Digest) {
	for id := range count {
		d, body := content(id, 16)
		require.NoError(t, os.WriteFile(s.folder.blob(d), body, 0o600))
		e := &entry{digest: d, blobRecord: blobRecord{Size: 16}}
		s.mu.Lock()
		s.insert(e)
		s.hold(e, byApp)
		s.mu.Unlock()
		digests = append(digests, d)
	}
	return digests
}

func TestHitsGetTheLockDuringAScan(t *testing.T) {
	s := mustOpen(t, t.TempDir(), 1<<30)
	digests := putMany(t, s, 2*batchSize)
	hit := make(chan struct{})

	s.mu.Lock()
	go func() {
		s.Touch(digests[0])
		close(hit)
	}()
	// This loop never unlocks by itself, so it ends only if a scan does.
	for served := false; !served; {
		require.Len(t, maps.Collect(scan(s, s.entries)), len(digests))
		select {
		case <-hit:
			served = true
		default:
		}
	}
	s.mu.Unlock()
	require.NoError(t, s.Close())
}

func TestLargeBlobEvictsSeveralBatchesInOrder(t *testing.T) {
	s := mustOpen(t, t.TempDir(), 8<<20)
	digests := putMany(t, s, 4*batchSize)
	open, err := s.Read(digests[0])
	require.NoError(t, err)
	require.NoError(t, s.Sync())

	put(t, s, -1, 6<<20)
	require.NoError(t, s.Close())
	require.NoError(t, open.Close())

	evicted := int(s.Usage().Evictions)
	require.Greater(t, evicted, 2*batchSize)
	for i, d := range digests {
		require.Equal(t, i == 0 || i > evicted, stored(s, d), "blob %d", i)
	}
}

func TestFollowerOfAFinishedFillIsNotWaiting(t *testing.T) {
	s := mustOpen(t, t.TempDir(), minSize)
	for id, end := range []func(*Fill){
		func(f *Fill) { require.NoError(t, f.Commit()) },
		func(f *Fill) { f.Abort(io.ErrUnexpectedEOF) },
	} {
		d, body := content(id, 100)
		f, err := s.Create(d, 100, byApp)
		require.NoError(t, err)
		_, err = f.WriteAt(body, 0)
		require.NoError(t, err)
		follower, err := f.Follow()
		require.NoError(t, err)

		require.True(t, s.AnyFollowed())
		end(f)
		require.False(t, s.AnyFollowed())
		require.NoError(t, follower.Close())
		require.Zero(t, s.following.Load())
	}
	require.NoError(t, s.Close())
}
