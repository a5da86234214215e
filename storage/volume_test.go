package storage

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/oci"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

func pin(s *Store, digests ...oci.Digest) { s.SetPin(string(digests[0]), Pin{Digests: digests}) }

func requireNoSpace(t *testing.T, err error, cause string) {
	t.Helper()
	require.ErrorContains(t, err, cause)
	require.Equal(t, oci.NoSpace, oci.KindOf(err))
}

// withoutBackgroundSaves runs a test while time stands still. On a tight volume a save evicts for its own
// drafts, so one that fell between two steps would change the counts that the test expects.
func withoutBackgroundSaves(t *testing.T, test func(*testing.T)) { virtualtime.Test(t, test) }

func TestCheckRoomCountsWhatCanBeEvicted(t *testing.T) {
	s := (&fakeDisk{size: gib}).open(t, mib)
	defer mustClose(t, s)
	d := put(t, s, 1, 600*kib)
	require.NoError(t, s.CheckRoom(500*kib))
	require.True(t, stored(s, d))

	pin(s, d)
	require.NoError(t, s.CheckRoom(100*kib))
	requireNoSpace(t, s.CheckRoom(500*kib), "--max-size is 1.0 MiB; pinned content takes 601 KiB")
	require.Empty(t, s.Usage().Constraint())
}

func TestAVolumeSmallerThanTheLimitEvictsAndNamesItsSize(t *testing.T) {
	withoutBackgroundSaves(t, func(t *testing.T) {
		s := (&fakeDisk{size: 2 * mib}).open(t, 20*gib)
		defer mustClose(t, s)
		var last oci.Digest
		for id := range 5 {
			last = put(t, s, id, 700*kib)
		}
		require.Equal(t, 2, s.Usage().Blobs)
		require.Zero(t, s.Usage().DiskFaults)

		pin(s, last)
		require.InDelta(t, 1150*kib, s.Usage().Pinnable(), 100*kib)
		require.InDelta(t, 450*kib, s.Usage().Unused(), 100*kib)
		const cause = "the volume has only 2.0 MiB in all"
		require.Contains(t, s.Usage().Constraint(), cause)
		requireNoSpace(t, s.CheckRoom(1500*kib), cause)
		d, body := content(9, 1500*kib)
		requireNoSpace(t, s.Put(d, body, byApp), cause)
		require.Equal(t, 2, s.Usage().Blobs, "evicted in vain")
	})
}

func TestADownloadUnderWayIsCountedOnce(t *testing.T) {
	withoutBackgroundSaves(t, func(t *testing.T) {
		s := (&fakeDisk{size: 4 * mib}).open(t, gib)
		defer mustClose(t, s)
		d, body := content(1, 2*mib)
		f, err := s.Create(d, 2*mib, byApp)
		require.NoError(t, err)
		_, err = f.WriteAt(body[:mib], 0)
		require.NoError(t, err)

		s.refreshVolume()
		require.InDelta(t, 2*mib-allowance, s.Usage().Unused(), 100*kib)
		f.Abort(ErrFilling)
		s.refreshVolume()
		require.InDelta(t, 4*mib-allowance, s.Usage().Unused(), 100*kib)
	})
}

func TestAVolumeOutOfInodesEvictsAndSaysSo(t *testing.T) {
	withoutBackgroundSaves(t, func(t *testing.T) {
		s := (&fakeDisk{size: gib, inodes: 12}).open(t, 10*mib)
		defer mustClose(t, s)
		for id := range 20 {
			put(t, s, id, 100)
		}
		usage := s.Usage()
		require.Less(t, usage.Blobs, 12-spareInodes)
		require.Positive(t, usage.Pinnable())
		require.Zero(t, usage.Unused())

		const cause = "the volume is out of inodes"
		require.Equal(t, cause, usage.Constraint())
		pin(s, s.digests()...)
		require.Zero(t, s.Usage().Pinnable())
		requireNoSpace(t, s.CheckRoom(1), cause)
		d, body := content(99, 100)
		requireNoSpace(t, s.Put(d, body, byApp), cause)
		require.NoError(t, s.Sync())
	})
}

// fill has another program take all that is free.
func (d *fakeDisk) fill() { d.set(func() { d.foreign += d.stats().free }) }

// nearlyFull is a store whose volume has 100 MiB in all and 3 MiB for it. It holds four blobs of 500 KiB.
func nearlyFull(t *testing.T) (*Store, *fakeDisk) {
	disk := &fakeDisk{size: 100 * mib, foreign: 97 * mib}
	s := disk.open(t, 50*mib)
	for id := range 4 {
		put(t, s, id, 500*kib)
	}
	require.NoError(t, s.Sync())
	return s, disk
}

func TestWritesSucceedAfterAnotherProgramFillsTheVolume(t *testing.T) {
	withoutBackgroundSaves(t, func(t *testing.T) {
		s, disk := nearlyFull(t)
		defer mustClose(t, s)

		disk.fill()
		s.SetTag(TagName{Repo: app, Tag: "v1"}, s.digests()[0])
		require.NoError(t, s.Sync())
		require.Equal(t, 3, s.Usage().Blobs)

		disk.fill()
		save(t, s, "lists", "a", "{}")
		require.Equal(t, 2, s.Usage().Blobs)

		disk.fill()
		require.True(t, stored(s, put(t, s, 9, 100*kib)))
		require.Zero(t, s.Usage().DiskFaults)
	})
}

func TestADownloadGoesOnWhenTheVolumeFillsUnderIt(t *testing.T) {
	withoutBackgroundSaves(t, func(t *testing.T) {
		s, disk := nearlyFull(t)
		defer mustClose(t, s)
		d, body := content(9, 600*kib)
		f, err := s.Create(d, 600*kib, byApp)
		require.NoError(t, err)
		_, err = f.WriteAt(body[:100*kib], 0)
		require.NoError(t, err)

		disk.fill()
		_, err = f.WriteAt(body[100*kib:], 100*kib)
		require.NoError(t, err)
		require.NoError(t, f.Commit())
		require.Equal(t, 3, s.Usage().Blobs)
	})
}

func TestAFullVolumeIsNamedWhenNothingCanBeEvicted(t *testing.T) {
	withoutBackgroundSaves(t, func(t *testing.T) {
		s, disk := nearlyFull(t)
		pin(s, s.digests()...)
		mustClose(t, s)

		disk.fill()
		s = disk.open(t, 50*mib)
		const cause = "the volume has only 0 B free, less than --max-size allows"
		require.Equal(t, cause, s.Usage().Constraint())
		require.Zero(t, s.Usage().Pinnable())
		requireNoSpace(t, s.SaveDocument("lists", "a", []byte("{}")), cause)
		require.Equal(t, 4, s.Usage().Blobs)
		mustClose(t, s)
	})
}

func TestUsageNoticesOtherProgramsWithoutAskingTheVolume(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		disk := &fakeDisk{size: gib}
		s := disk.open(t, 50*mib)
		defer mustClose(t, s)
		put(t, s, 1, 500*kib)
		time.Sleep(time.Second)

		disk.fill()
		require.Empty(t, s.Usage().Constraint())
		time.Sleep(upkeepInterval)
		require.Contains(t, s.Usage().Constraint(), "has only 0 B free")
		require.Equal(t, 1, s.Usage().Blobs, "nothing needed the room")
	})
}

func TestADiskThatFailsEveryWriteDoesNotFloodTheLog(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		disk := &fakeDisk{}
		s := disk.open(t, mib)
		defer mustClose(t, s)
		disk.failOn("write partial", syscall.EIO)
		for id := range 50 {
			d, body := content(id, 100)
			require.ErrorIs(t, s.Put(d, body, byApp), syscall.EIO)
		}
		require.EqualValues(t, 50, s.Usage().DiskFaults)
		require.Len(t, disk.logLines(), 10)
	})
}
