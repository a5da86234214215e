package storage

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
)

// saveLarge saves documents of 100 KiB under the keys 0 to count-1.
func saveLarge(t *testing.T, s *Store, count int) {
	for i := range count {
		save(t, s, "lists", fmt.Sprint(i), strings.Repeat("x", 100*kib))
	}
}

func deleteLarge(t *testing.T, s *Store, count int) {
	for i := range count {
		require.NoError(t, s.SaveDocument("lists", fmt.Sprint(i), nil))
	}
}

func documentsOf(t *testing.T, s *Store, kind string) map[string]string {
	t.Helper()
	documents, err := s.Documents(kind)
	require.NoError(t, err)
	texts := map[string]string{}
	for key, content := range documents {
		texts[key] = string(content)
	}
	return texts
}

func compactNow(s *Store) {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.compact()
}

func TestRecordsShrinkSoonAfterLargeDocumentsAreDeleted(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		disk := &fakeDisk{}
		s := disk.open(t, 20*mib)
		d := put(t, s, 1, 100)
		save(t, s, "lists", "kept", "before")
		saveLarge(t, s, 30)
		time.Sleep(time.Minute)
		require.Greater(t, s.Usage().Records, int64(3000*kib))

		deleteLarge(t, s, 30)
		time.Sleep(compactionInterval + time.Second)
		require.Less(t, s.Usage().Records, int64(100*kib))
		require.Less(t, sizeOf(s.folder.records()), int64(100*kib))
		require.Zero(t, s.Usage().Reserved)

		save(t, s, "lists", "added", "after")
		mustClose(t, s)
		s = disk.open(t, 20*mib)
		defer mustClose(t, s)
		require.Equal(t, map[string]string{"kept": "before", "added": "after"}, documentsOf(t, s, "lists"))
		require.Len(t, s.Holdings(d), 1)
	})
}

func TestCheckRoomCompactsBeforeItRefuses(t *testing.T) {
	s := mustOpen(t, t.TempDir(), 4*mib)
	defer mustClose(t, s)
	saveLarge(t, s, 30)
	requireNoSpace(t, s.CheckRoom(mib), "--max-size")

	deleteLarge(t, s, 12) // Too few for a compaction in the background.
	require.NoError(t, s.CheckRoom(mib))
	require.Len(t, documentsOf(t, s, "lists"), 18)
}

func TestNoWriteIsLostDuringCompactions(t *testing.T) {
	const writers, each = 3, 20
	disk := &fakeDisk{}
	s := disk.open(t, 20*mib)
	var group sync.WaitGroup
	for writer := range writers {
		group.Go(func() {
			for i := range each {
				key := fmt.Sprint(writer, "-", i)
				assert.NoError(t, s.SaveDocument("lists", key, []byte(key)))
				s.SetPin(key, Pin{Private: true})
				assert.NoError(t, s.Sync())
				documents, err := s.Documents("lists")
				assert.NoError(t, err)
				assert.Contains(t, documents, key)
			}
		})
	}
	for range each {
		compactNow(s)
	}
	group.Wait()
	require.Zero(t, s.Usage().DiskFaults)
	mustClose(t, s)

	s = disk.open(t, 20*mib)
	defer mustClose(t, s)
	require.Len(t, documentsOf(t, s, "lists"), writers*each)
	require.Len(t, s.PinNames(""), writers*each)
}

func TestACompactionThatStopsAtAnyStepLosesNothing(t *testing.T) {
	steps := []string{"sync partial", "rename to records.db", "sync ./"}
	for i, step := range steps {
		t.Run(step, func(t *testing.T) {
			disk := &fakeDisk{}
			s := disk.open(t, 20*mib)
			defer mustClose(t, s)
			save(t, s, "lists", "a", "before")

			// A copy of the folder at that step is what a crash would leave.
			crashed := filepath.Join(t.TempDir(), "copy")
			disk.takeCalls()
			disk.set(func() {
				disk.fail = func(call string) error {
					if call != step {
						return nil
					}
					assert.NoError(t, os.CopyFS(crashed, os.DirFS(disk.dir)))
					return syscall.EIO
				}
			})
			compactNow(s)
			require.Equal(t, steps[:i+1], disk.takeCalls())
			require.EqualValues(t, 1, s.Usage().DiskFaults)
			require.NoFileExists(t, s.folder.path("partial", "records.db"))

			restarted := mustOpen(t, crashed, 20*mib)
			defer mustClose(t, restarted)
			require.Equal(t, map[string]string{"a": "before"}, documentsOf(t, restarted, "lists"))

			disk.set(func() { disk.fail = nil })
			save(t, s, "lists", "b", "after")
			require.Equal(t, map[string]string{"a": "before", "b": "after"}, documentsOf(t, s, "lists"))
		})
	}
}

func TestNoWriteIsAcknowledgedUntilTheCompactedFileIsDurable(t *testing.T) {
	disk := &fakeDisk{}
	s := disk.open(t, 20*mib)
	defer mustClose(t, s)
	disk.failOn("sync ./", syscall.EIO)
	compactNow(s)
	require.ErrorIs(t, s.SaveDocument("lists", "a", []byte("{}")), syscall.EIO)
}

func TestCompactionWaitsForRoomOnTheVolume(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		disk := &fakeDisk{size: gib}
		s := disk.open(t, 20*mib)
		defer mustClose(t, s)
		saveLarge(t, s, 20)
		deleteLarge(t, s, 15)
		disk.fill()
		time.Sleep(3 * compactionRetryDelay)
		require.Greater(t, s.Usage().Records, int64(2000*kib))
		require.Zero(t, s.Usage().DiskFaults)

		disk.set(func() { disk.foreign = 0 })
		time.Sleep(compactionRetryDelay + upkeepInterval)
		require.Less(t, s.Usage().Records, int64(700*kib))
	})
}
